"""The dependency copies of one workspace, through the life of its containers."""

import asyncio
import fcntl
import sys
import threading
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from ...channel.guest_code import joined_source
from ...channel.host import Channel
from ...errors import UsageError
from ...policy.files.paths import DEPENDENCY_NAMES, within
from ...report import escaping
from ...report.reporter import Reporter
from ...report.waits import waiting
from ...state import state_home
from .. import nofollow, start_clock
from ..listing import listing
from ..scan.scanner import WorkspaceScanner
from ..scan.tree import Tree
from .advice import install_inside
from .installs import take_over
from .store import StoredCopy, make_home

_MOST_NAMED = 5


def guest_program() -> str:
    return joined_source("text_files.py", "uv_records.py", "environments.py")


def shown_dependencies(tree: Tree) -> list[str]:
    return [path for path in tree.dependencies if within(path, tree.hidden) is None]


class DependencyCopies:
    """Those of a `read_folder` are mounted read-only, and no agent has ever written to them.

    open, start_filling, enter   for each container
    follow_host                  before each turn
    take_over                    after a turn
    """

    def __init__(self, scanner: WorkspaceScanner, reporter: Reporter, *, read_folder: bool) -> None:
        self._scanner, self._root, self._reporter = scanner, scanner.root, reporter
        self._is_read_folder = read_folder
        self._owner = (0, 0)
        self.copies: dict[str, StoredCopy] = {}  # those of the present container, by path
        self._filling: asyncio.Future[bool] | None = None
        self._is_fresh = False  # whether no turn has begun since the container was filled
        self._stop = threading.Event()

    def open(self, paths: Iterable[str], owner: tuple[int, int]) -> dict[str, Path]:
        """The folder to mount at each of these paths of the workspace."""
        self._owner = owner
        self.copies = {path: self._stored(path) for path in paths}
        for copy in self.copies.values():
            copy.make(owner)
        return {path: copy.folder for path, copy in self.copies.items()}

    def start_filling(self) -> None:
        """The refresh overlaps the start of the container."""
        if self.copies:
            self._filling = asyncio.ensure_future(asyncio.to_thread(self.refresh))

    async def until_filled(self) -> None:
        if self._filling:
            with start_clock.stopped():
                await self._filling

    async def enter(self, channel: Channel) -> None:
        await self.until_filled()
        await self._fit_to_the_image(channel)
        self._is_fresh = True

    async def follow_host(self, channel: Channel) -> None:
        was_fresh, self._is_fresh = self._is_fresh, False
        if self.copies and not was_fresh and await asyncio.to_thread(self.refresh):
            await self._fit_to_the_image(channel)

    def take_over(self, installed: Mapping[str, Path]) -> None:
        """Keep each folder, which the agent installed, as the copy for its path. It blocks."""
        kept = []
        for path, folder in installed.items():
            try:
                take_over(self._stored(path), folder, self._owner)
                kept.append(path)
            except (OSError, UsageError) as error:
                name = escaping.line(path)
                self._reporter.tell(f"{name} could not be kept as the agent's own: {_why(error)}.")
        if kept:
            self._reporter.tell(
                f"What was installed in {listing(kept, _MOST_NAMED)} is kept for the agent in "
                f"{make_home(self._root)}, and not in your folder. Install your own between turns."
            )

    def tell_of_none(self) -> None:
        """For an engine that cannot mount our state."""
        paths = shown_dependencies(self._scanner.tree)
        paths = [path for path in paths if not self._scanner.rules.private(path, True)]
        if paths:
            self._reporter.tell_once(
                self._root,
                f"The engine cannot mount our copy of {listing(paths, 2)}, so the agent has none. "
                "To let it install its own in each container, run "
                "`acp-sandbox allow --packages pip,npm`, with the tools that you use.",
            )

    def close(self) -> None:
        self._stop.set()

    def _stored(self, path: str) -> StoredCopy:
        return StoredCopy(self._root, path, pristine=self._is_read_folder)

    def refresh(self) -> bool:
        """Bring each copy up to date, and say whether any changed. It blocks."""
        # Many a project has no dependency folder, and its start does without these.
        from .refresh import refresh
        from .withheld import Secrets

        copies = [copy for copy in self.copies.values() if self._follows_the_host(copy.path)]
        if sys.platform != "linux":
            unfilled = [copy.path for copy in copies if not nofollow.names_in(copy.folder)]
            self._tell_to_install(unfilled, "The container is Linux, so it cannot use the host's")
            return False
        secrets, has_changed = Secrets(self._scanner), False
        withheld: list[str] = []
        unreadable: list[str] = []
        for copy in copies:
            try:
                # Two sandboxes of one workspace share its copies, and refresh them in turn.
                looking = waiting("Looking at the dependencies")
                with looking, open(make_home(self._root) / "refresh", "ab") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    copy.forget_installed_inside()  # The host now has a folder of its own.
                    done = refresh(copy, secrets, self._owner, self._stop)
            except (OSError, UsageError) as error:
                self._reporter.tell(
                    f"The agent's copy of {escaping.line(copy.path)} is not complete: "
                    f"{_why(error)}. Make room in {state_home()}, as with `acp-sandbox prune`, "
                    "or list the folder under `workspace.private` to have it start empty."
                )
                continue
            has_changed |= done.has_changed
            withheld += [f"{copy.path}/{path}" for path in done.withheld]
            unreadable += [f"{copy.path}/{path}" for path in done.unreadable]
        self._tell_of(withheld, "Hidden among the dependencies", " --reveal brings one in.")
        self._tell_of(unreadable, "The agent's copy lacks what is unreadable or too deep", "")
        return has_changed

    def _follows_the_host(self, path: str) -> bool:
        """An empty folder may be only the mount point of what the agent installed."""
        is_listed = self._scanner.rules.private(path, True)
        if self._stop.is_set() or is_listed:
            return False
        if nofollow.names_in(self._root / path):
            return True
        return self.copies[path].has_listing()

    async def _fit_to_the_image(self, channel: Channel) -> None:
        """A copy names the host's interpreter and package store, which are not in the container."""
        if self._is_read_folder:
            return
        paths = {str(self._root / path): path for path in self.copies}
        if not paths:
            return
        lacking = await channel.call(guest_program(), {"fit": list(paths)})
        for folder, path in paths.items():
            if isinstance(lacking, dict) and (version := lacking.get(folder)):
                python = escaping.line(str(version)[:20])
                self._tell_to_install([path], f"The image has no Python {python}, so it cannot use")

    def _tell_to_install(self, paths: Collection[str], cause: str) -> None:
        """One command installs all the `node_modules` of a monorepo, so they share a line."""
        packages = [path for path in paths if Path(path).name in DEPENDENCY_NAMES]
        groups = [packages, *([path] for path in paths if path not in packages)]
        for group in filter(None, groups[:_MOST_NAMED]):
            command = escaping.line(install_inside(self._root, min(group, key=len)))
            self._reporter.tell_once(self._root, f"{cause} {listing(group, 2)}. {command}")

    def _tell_of(self, paths: Collection[str], what: str, remedy: str) -> None:
        if paths:
            self._reporter.tell_once(self._root, f"{what}: {listing(paths, _MOST_NAMED)}.{remedy}")


def _why(error: OSError | UsageError) -> str:
    cause = error.message if isinstance(error, UsageError) else error.strerror
    return escaping.line(str(cause)).rstrip(".")
