"""Gives a sandbox the caches of its workspace, and holds the stores that it uses.

The caches are one folder of our state, mounted once. The supervisor links each cache into HOME.
With a mount for each, the engine would follow the symlinks that an earlier agent left on the way.
"""

import asyncio
import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from ..channel.host import CACHES_MOUNT, HOME
from ..config.caches import PNPM_STORE
from ..config.schema import Settings
from ..engines.base import Engine, Mount
from ..engines.blocking import in_background
from ..files import nofollow, private_tidying
from ..files.private_store import CACHES, HeldStore
from ..report import escaping
from ..report.reporter import Reporter

# The caches and the workspace are different mounts, and no hard link can join those. uv would warn
# of that, and pnpm would put its store into the project.
CACHE_ENV = {"UV_LINK_MODE": "copy"}
# pnpm 9 and 10 read the first file, and pnpm 11 the second. npm warns of such keys in a variable.
CACHE_SETTINGS = {
    ".config/pnpm/rc": (
        f"store-dir={HOME}/{PNPM_STORE}\npackage-import-method=clone-or-copy\n".encode()
    ),
    ".config/pnpm/config.yaml": (
        f"storeDir: {HOME}/{PNPM_STORE}\npackageImportMethod: clone-or-copy\n".encode()
    ),
}


class Caches:
    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self._settings, self._reporter = settings, reporter
        self._stores: dict[Path, HeldStore] = {}
        self.folders: Sequence[str] = ()  # those that the latest container is to link into HOME

    def lay_out(
        self, project: Path | None, read: Sequence[Path], engine: Engine, owner: tuple[int, int]
    ) -> list[Mount]:
        """Call it within `no_eviction`. A sandbox without a project keeps nothing."""
        self.folders = ()
        if project is None:
            return []
        try:
            for root in {project, *read} - self._stores.keys():
                self._stores[root] = HeldStore(root)
            if not engine.shares_state:
                self._reporter.tell_once(
                    project,
                    "Caches are not kept between runs, because the engine cannot see this "
                    "machine's files. Put dependencies in the image, or use a local engine.",
                )
                return []
            source = _own_folder(self._stores[project].folder / CACHES, owner)
        except OSError as error:
            self._reporter.tell(f"This run keeps no caches: {error}.")
            return []
        self.folders = self._settings.cache_folders()
        return [Mount(source, CACHES_MOUNT, read_only=False)]

    async def close(self) -> None:
        """Let go of the stores. They have grown only now, so this is when the cap is applied."""
        if not self._stores:
            return
        while self._stores:
            self._stores.popitem()[1].release()
        cap = self._settings.container.limits.kept
        # Ctrl-C need not wait for this thread, since an eviction may be cut short at any point.
        tidying = in_background(lambda: private_tidying.tidy_if_due(cap))
        with contextlib.suppress(OSError):
            for freed in await asyncio.wrap_future(tidying):
                self._reporter.tell(
                    f"Removed {escaping.line(freed.description)}, since more than "
                    f"{cap >> 20:,} MiB was kept for workspaces. Raise limits.kept to keep more."
                )


def _own_folder(folder: Path, owner: tuple[int, int]) -> Path:
    """An agent can change what is in a mount point, but cannot put a symlink in its place."""
    is_root = os.geteuid() == 0
    if is_root and nofollow.names_in(folder) and folder.stat().st_uid != owner[0]:
        nofollow.remove_tree(folder)  # The workspace has a new owner, who could not write to it.
    folder.mkdir(mode=0o700, exist_ok=True)
    if is_root:
        os.chown(folder, *owner)
    return folder
