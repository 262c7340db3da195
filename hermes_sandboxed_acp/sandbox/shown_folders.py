"""All that one sandbox shows of the host: its workspace, and the read-only folders beside it.

They outlast the sandbox's containers. This module decides whether each is mounted or copied, and
passes each step of a container or a turn on to all of them.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..channel.host import Channel
from ..config.schema import Settings
from ..engines.base import Engine, Sharing
from ..files import opening
from ..files.enclosing import remember_planted
from ..files.folders import Folders, choose_folders
from ..files.view import View
from ..files.workspace import Layout, Workspace
from ..records import Change
from ..report.notices import turn_notice
from ..report.reporter import Reporter
from ..report.waits import waiting
from .read_folders import ReadFolders

if TYPE_CHECKING:
    from ..files.undo.recorder import UndoRecorder


class ShownFolders:
    """The agent starts in `folder`, and with none it gets an empty workspace.

    `Folders` are taken as they are. The methods that `Workspace` also has are described there.
    """

    def __init__(
        self,
        settings: Settings,
        folder: Path | Folders | None,
        reporter: Reporter,
        editors_folders: Sequence[Path] | None,
    ) -> None:
        self._settings, self._reporter = settings, reporter
        self._folder, self._editors_folders = folder, editors_folders
        self._chosen = folder if isinstance(folder, Folders) else None
        self._read_folders = ReadFolders(settings, reporter)
        self._workspace: Workspace | None = None
        self._engine: Engine | None = None
        self.copied = False

    @property
    def workspace(self) -> Workspace:
        assert self._workspace, "The first launch opens the workspace."
        return self._workspace

    @property
    def project(self) -> Path | None:
        """The user's folder that is the workspace, unless the workspace is an empty one."""
        return self._chosen.workspace.root if self._chosen else None

    @property
    def undo(self) -> "UndoRecorder | None":
        return self._workspace.undo if self._workspace else None

    @property
    def view(self) -> View:
        if not (chosen := self._chosen):
            return View(self.workspace, self.workspace.root)
        return View(self.workspace, chosen.start, self._read_folders.all, chosen.left_out)

    async def lay_out(self, engine: Engine, image: str) -> Layout:
        self._engine = engine
        if not self._workspace:
            # This runs as soon as we wait for the engine's first answer, and so costs no time.
            mode = self._settings.workspace.mode if self._folder else ""
            asyncio.get_running_loop().call_soon(opening.import_workspace, mode)
            with waiting("Waiting for the engine"):
                await self._choose(engine)
                await self._mount_or_copy(engine, image)
        elif self._chosen:
            self._chosen.check_start()
        layout = await self.workspace.lay_out()
        return replace(layout, mounts=[*layout.mounts, *await self._read_folders.lay_out()])

    async def enter(self, channel: Channel) -> None:
        await self.workspace.enter(channel)
        await self._read_folders.enter(channel)

    async def begin_turn(self, channel: Channel) -> bool:
        if not await self._read_folders.begin_turn(channel):
            return False
        return await self.workspace.begin_turn(channel)

    async def end_turn(self, channel: Channel | None) -> list[Change] | None:
        await self._read_folders.end_turn(channel)
        changes = await self.workspace.end_turn(channel)
        try:
            remember_planted(self.workspace.root, changes or ())
        except OSError as error:
            self._reporter.tell(f"A later --repo may trust the agent's new .git: {error}.")
        return changes

    async def switch_to_a_copy(self, reason: str) -> None:
        """Replace a mounted workspace, which may have served earlier containers, with a copy."""
        # The copy starts from the folder as it is now, and would never report these changes.
        changes = await self.end_turn(None) or []
        for change in changes:
            self._reporter.event("change", **vars(change))
        if notice := turn_notice(changes, [], self._reporter.run_id):
            self._reporter.tell(notice)
        mounted = self.workspace
        self._open_workspace(False, reason)
        mounted.close()

    async def leave(self) -> None:
        if self._workspace:
            await self._workspace.leave()

    def close(self) -> None:
        if self._workspace:
            self._workspace.close()
        self._read_folders.close()

    async def _choose(self, engine: Engine) -> None:
        if isinstance(self._folder, Path):
            self._chosen = choose_folders(
                self._settings, self._folder, await engine.sockets(), self._editors_folders
            )
            await asyncio.to_thread(self._chosen.hide_linked_secrets)
            for note in self._chosen.notes:
                self._reporter.tell_once(self._chosen.workspace.root, note)

    async def _mount_or_copy(self, engine: Engine, image: str) -> None:
        """Mount the folder, unless a probe that needs no running container speaks against it."""
        # Review mode never mounts the folder, so the engine is not asked about it.
        to_mount = self.project if self._settings.workspace.mode != "review" else None
        reason = opening.copy_reason(to_mount) if to_mount else ""
        sharing = await engine.sharing(image, None if reason else to_mount)
        if to_mount and sharing is not Sharing.SHARED:
            reason = opening.engine_reason(sharing)
        if self._chosen:
            may_mount = bool(to_mount) and sharing is Sharing.SHARED
            await self._read_folders.open(self._chosen.read, engine, image, may_mount=may_mount)
        self._open_workspace(sharing is Sharing.SHARED, reason)

    def _open_workspace(self, shares_state: bool, reason: str) -> None:
        """`reason` says why the folder itself cannot be mounted, if there is one."""
        mode, mounts_hold = self._settings.workspace.mode, shares_state and not reason
        self._workspace = opening.open_workspace(
            self._settings,
            self._chosen.workspace if self._chosen else None,
            self._reporter,
            shares_files=mounts_hold,
            shares_state=shares_state,
            keeper=self._engine,
        )
        self.copied = bool(self._folder) and opening.is_copied(mode, shares_files=mounts_hold)
        if reason:
            self._reporter.tell_once(self.workspace.root, opening.copy_notice(reason, mode))
