"""The folders of `workspace.read`, which share the container with the workspace.

Each is itself a workspace in the mode `readonly`. So it is scanned, masked or copied, verified and
watched by the same code as the project is, and nothing ever comes back from it.
"""

from collections.abc import Sequence

from ..channel.host import Channel
from ..config.schema import Settings
from ..engines.base import Engine, Mount, Scratch, Sharing, Volume
from ..errors import TransientStartError
from ..files import opening
from ..files.folders import Shown
from ..files.workspace import Workspace
from ..report import escaping
from ..report.reporter import Reporter


class ReadFolders:
    """Its methods are those of `Workspace`, for all of the folders at once."""

    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self._settings, self._reporter = settings, reporter
        self._mounted: dict[Shown, Workspace] = {}
        self._copied: list[Workspace] = []
        self._keepers: dict[Shown, Engine] = {}

    @property
    def all(self) -> list[Workspace]:
        return [*self._mounted.values(), *self._copied]

    async def open(
        self, folders: Sequence[Shown], engine: Engine, image: str, *, may_mount: bool
    ) -> None:
        """Mount each folder, unless a probe that needs no running container speaks against it."""
        self.close()
        # Another folder's mount would follow what an earlier agent left in a kept copy.
        holders = {parent for folder in folders for parent in folder.root.parents}
        self._keepers = {folder: engine for folder in folders if folder.root not in holders}
        for folder in folders:
            reason = opening.copy_reason(folder.root) if may_mount else ""
            if may_mount and not reason:
                sharing = await engine.sharing(image, folder.root)
                if sharing is Sharing.SHARED:
                    self._mounted[folder] = self._open(folder, shares_files=True)
                    continue
                reason = opening.engine_reason(sharing)
            self._copy(folder, reason)

    async def lay_out(self) -> list[Mount | Scratch | Volume]:
        return [mount for folder in self.all for mount in (await folder.lay_out()).mounts]

    async def enter(self, channel: Channel) -> None:
        try:
            for folder in self.all:
                await folder.enter(channel)
        except opening.MountsCannotHold as error:
            # The start is tried again with copies. The workspace itself can stay mounted.
            mounted, self._mounted = self._mounted, {}
            for shown, workspace in mounted.items():
                workspace.close()
                self._copy(shown, error.reason)
            raise TransientStartError(error.code, error.message, error.remedy) from None

    async def begin_turn(self, channel: Channel) -> bool:
        return all([await folder.begin_turn(channel) for folder in self.all])

    async def end_turn(self, channel: Channel | None) -> None:
        """Whatever has changed in these folders is the user's own doing, and is not reported."""
        for folder in self.all:
            await folder.end_turn(channel)

    def close(self) -> None:
        for folder in self.all:
            folder.close()
        self._mounted, self._copied = {}, []

    def _copy(self, folder: Shown, reason: str) -> None:
        self._copied.append(self._open(folder, shares_files=False))
        if reason:
            name = escaping.line(str(folder.root))
            self._reporter.tell_once(folder.root, f"The agent reads a copy of {name}: {reason}.")

    def _open(self, folder: Shown, *, shares_files: bool) -> Workspace:
        return opening.open_workspace(
            self._settings,
            folder,
            self._reporter,
            shares_files=shares_files,
            read_folder=True,
            keeper=self._keepers.get(folder),
        )
