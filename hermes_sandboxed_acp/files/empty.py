"""A private workspace in memory, for an agent that is shown no project.

It holds only the profile's `empty_workspace_files`, which are settings that switch the agent's own
tools off. They are mounted read-only. An engine that cannot see our files cannot mount them, so
there they are written into the container, and checked before each turn.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from ..channel.guest_code import guest_source
from ..channel.host import Channel
from ..engines.base import NOBODY, Mount, Scratch
from ..errors import SandboxError
from ..policy.files.paths import ancestors
from ..records import Change, Denial, RefChange
from . import refusals
from .staging import Staging
from .workspace import Layout


class EmptyWorkspace:
    """Implements `Workspace`, which says what each public method is for."""

    root = Path("/workspace")
    undo = None

    def __init__(self, files: Mapping[str, str], memory_limit: int, *, shares_files: bool) -> None:
        self._files = files
        # The top folder of each file is mounted, so that nothing can be added beside the file.
        self._read_only_names = {name.partition("/")[0] for name in self._files}
        self._size = memory_limit // 8
        self._written_inside = bool(self._files) and not shares_files
        self._staging: Staging | None = None

    async def lay_out(self) -> Layout:
        mounts: list[Mount | Scratch] = [Scratch(str(self.root), self._size)]
        if self._files and not self._written_inside:
            if self._staging is None:
                self._staging = Staging()
                for name, text in self._files.items():
                    self._staging.file(name, text.encode())
            mounts += [
                Mount(self._staging.folder / top, str(self.root / top), True)
                for top in sorted(self._read_only_names)
            ]
        return Layout(mounts, (os.geteuid(), os.getegid()) if os.geteuid() else NOBODY)

    async def enter(self, channel: Channel) -> None:
        if self._written_inside:
            await self._write_or_check(channel, write=True)

    async def begin_turn(self, channel: Channel) -> bool:
        """Files that were written inside belong to the agent's user, who can change them."""
        return not self._written_inside or await self._write_or_check(channel, write=False)

    async def end_turn(self, channel: Channel | None) -> list[Change] | None:
        return []

    def take_ref_changes(self) -> list[RefChange]:
        return []

    def refusal(self, path: str, *, write: bool) -> Denial | None:
        inner = refusals.relative(self.root, path)
        if inner is None:
            remedy = "This agent is shown no project; use `role: agent`."
            return Denial("fs", path, "outside the workspace", remedy)
        if write and inner.partition("/")[0] in self._read_only_names:
            return Denial(
                "fs", path, "read-only: the agent's settings", "Change `empty_workspace_files`."
            )
        return None

    def briefing(self) -> str:
        return (
            "The workspace is an empty scratch folder. "
            "It holds none of the user's files and is not kept."
        )

    def notice(self) -> str:
        return ""

    def failure(self) -> SandboxError | None:
        return None

    async def leave(self) -> None:
        """Nothing of it is kept."""

    def close(self) -> None:
        if self._staging:
            staging, self._staging = self._staging, None
            staging.close()

    async def _write_or_check(self, channel: Channel, *, write: bool) -> bool:
        folders = [folder for name in self._files for folder in ancestors(name)]
        request = {
            "write": write,
            "files": {str(self.root / name): text for name, text in self._files.items()},
            "folders": [str(self.root / folder) for folder in folders],
        }
        return await channel.call(guest_source("empty_workspace.py"), request) is True
