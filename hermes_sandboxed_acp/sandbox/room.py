"""Where one container's HOME and /tmp are: on a disk, since a build would fill the memory.

They are folders of our state where the engine mounts those as they are, which costs a start next
to nothing. Elsewhere they are volumes of the engine. They hold the agent's login, so both kinds
are removed with the container.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from ..channel.host import HOME
from ..engines.base import Engine, Mount, Scratch, Volume
from ..files.local_disks import can_mount_our_disk
from ..files.staging import ROOMS, Staging, make_readable_folder
from ..files.workspace import Layout
from ..policy.files.paths import within
from ..report.reporter import Reporter
from ..state import state_home

_TARGETS = (HOME, "/tmp")


class Room:
    def __init__(self, engine: Engine, layout: Layout, memory: int, reporter: Reporter) -> None:
        self._staging: Staging | None = None
        self.mounts: Sequence[Mount | Scratch | Volume] = [Volume(path) for path in _TARGETS]
        if not can_mount_our_disk(engine):
            return
        # A quarter of the memory for each is more than such a disk would give.
        if shutil.disk_usage(state_home()).free < memory // 4:
            self.mounts = [Scratch(path, memory // 4) for path in _TARGETS]
            reporter.tell(
                f"The disk of {state_home()} is nearly full, so HOME and /tmp are in memory, with "
                f"{memory >> 22} MiB each. `acp-sandbox prune` shows what it can free."
            )
            return
        try:
            self._staging = Staging(ROOMS)
            self.mounts = [_bind(self._staging.folder, path, layout) for path in _TARGETS]
        except OSError:
            self.close()  # The engine's volumes do as well.

    def close(self) -> None:
        """Call it once the container is gone. It blocks."""
        if self._staging:
            staging, self._staging = self._staging, None
            staging.close()


def _bind(staging: Path, target: str, layout: Layout) -> Mount:
    folder = make_readable_folder(staging / os.path.basename(target))
    # The engine would make the way to a workspace under /tmp as root, and we could not remove it.
    inner = {mount.target for mount in layout.mounts if mount.target.startswith(f"{target}/")}
    for path in inner:
        if within(os.path.dirname(path), inner) is None:
            make_readable_folder(folder / os.path.relpath(path, target))
    if os.geteuid() == 0:
        os.chown(folder, *layout.owner)
    return Mount(folder, target, read_only=False)
