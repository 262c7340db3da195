"""The dependency copies of a workspace that is itself a copy, as in review mode.

The stored copies are mounted into it. A folder that the agent installs elsewhere would be lost with
the container, so after the turn the container copies it into a folder of ours, and is replaced.
"""

import asyncio
from collections.abc import Container, Iterable
from pathlib import Path

from ...channel.host import Channel
from ...engines.base import Mount
from ...errors import AgentError
from ...policy.files.paths import DEPENDENCY_NAMES, within
from ...report.reporter import Reporter
from ..changes.rules import STAYING_FOLDERS
from ..scan.scanner import WorkspaceScanner
from ..staging import Staging
from .copies import DependencyCopies, guest_program, shown_dependencies
from .installs import may_be_taken_over
from .store import give_to, installed_inside

_INBOX = "/.acp-sandbox/installed"
_MOST_FOLDERS = 2000  # Each takes a mount.
_KEEP_SECONDS = 600


class CopiedDependencies:
    """`folders` are those that the copy of the workspace holds. A mount needs one above it."""

    def __init__(self, scanner: WorkspaceScanner, reporter: Reporter, *, may_mount: bool) -> None:
        self._scanner, self._reporter, self._may_mount = scanner, reporter, may_mount
        self._copies = DependencyCopies(scanner, reporter, read_folder=False)
        self._staging: Staging | None = None
        self._offered: set[str] = set()

    @property
    def paths(self) -> list[str]:
        return list(self._copies.copies)

    def lay_out(self, folders: Container[str], owner: tuple[int, int]) -> list[Mount]:
        if not self._may_mount:
            return []
        self._drop_staging()
        self._staging, self._offered = Staging(), set()
        self._inbox.mkdir()
        give_to(self._inbox, owner)
        copies = self._copies.open(self._wanted(folders), owner)
        self._copies.start_filling()
        root = self._scanner.root
        mounts = [Mount(copy, str(root / path), False) for path, copy in copies.items()]
        return [Mount(self._inbox, _INBOX, False), *mounts]

    def tell_if_absent(self) -> None:
        if not self._may_mount:
            self._copies.tell_of_none()

    async def enter(self, channel: Channel) -> None:
        await self._copies.enter(channel)

    def is_current(self, folders: Container[str]) -> bool:
        """False if a dependency folder has come or gone, which takes a new container."""
        return not self._may_mount or self._wanted(folders) == sorted(self.paths)

    async def follow_host(self, channel: Channel) -> None:
        await self._copies.follow_host(channel)

    async def keep_installs(
        self, channel: Channel, staying: Iterable[str], folders: Container[str]
    ) -> None:
        """`staying` are the folders of the copy that the container keeps to itself."""
        if not self._may_mount:
            return
        root, known = self._scanner.root, self._copies.copies.keys() | self._offered
        new = _mountable((p for p in staying if p not in known and _may_be_installed(p)), folders)
        room = max(0, _MOST_FOLDERS - len(known))
        names = {path: str(len(known) + number) for number, path in enumerate(new[:room])}
        if not names:
            return
        places = {str(root / path): f"{_INBOX}/{name}" for path, name in names.items()}
        kept = []
        try:
            kept = await channel.call(guest_program(), {"keep": places}, timeout=_KEEP_SECONDS)
        except AgentError as error:
            self._offered.update(names)
            self._reporter.tell(f"What the agent installed will not be kept. {error.message}")
        installed = {
            path: self._inbox / name
            for path, name in names.items()
            if isinstance(kept, list) and str(root / path) in kept
        }
        self._offered.update(installed)
        await asyncio.to_thread(self._copies.take_over, installed)

    def close(self) -> None:
        self._copies.close()
        self._drop_staging()

    @property
    def _inbox(self) -> Path:
        assert self._staging
        return self._staging.folder / "installed"

    def _wanted(self, folders: Container[str]) -> list[str]:
        tree = self._scanner.tree
        own = [path for path in installed_inside(self._scanner.root) if path not in folders]
        paths = {*shown_dependencies(tree), *(p for p in own if within(p, tree.hidden) is None)}
        return _mountable(paths, folders)[:_MOST_FOLDERS]

    def _drop_staging(self) -> None:
        if self._staging:
            self._staging.close()
            self._staging = None


def _mountable(paths: Iterable[str], folders: Container[str]) -> list[str]:
    return sorted(path for path in paths if "/" not in path or path.rpartition("/")[0] in folders)


def _may_be_installed(path: str) -> bool:
    """Tools' caches stay in the container too, and a project can have thousands."""
    name = path.rpartition("/")[2]
    return (name in DEPENDENCY_NAMES or name not in STAYING_FOLDERS) and may_be_taken_over(path)
