"""What the sandbox asks of a workspace, however it gets into the container."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ..channel.host import Channel
from ..engines.base import Mount, Scratch, Volume
from ..errors import SandboxError
from ..records import Change, Denial, RefChange

if TYPE_CHECKING:
    from .undo.recorder import UndoRecorder


@dataclass(frozen=True)
class Layout:
    """What a workspace needs of a new container."""

    mounts: Sequence[Mount | Scratch | Volume]
    owner: tuple[int, int]  # the user and group that the container runs as
    env: Mapping[str, str] = field(default_factory=dict)


class Workspace(Protocol):
    """A workspace outlives its containers. The sandbox and the turn runner call it in this order:

    lay_out, enter          for each new container
    begin_turn, end_turn    for each turn in that container
    leave, close            once
    """

    root: Path  # the same path inside as outside

    @property
    def undo(self) -> "UndoRecorder | None":
        """What records the turns. Only direct mode has one."""

    async def lay_out(self) -> Layout:
        """Scan, and say what a new container mounts."""

    async def enter(self, channel: Channel) -> None:
        """Verify or fill the new container's view, before anything untrusted runs in it."""

    async def begin_turn(self, channel: Channel) -> bool:
        """Take the baseline of the change report. False if the container must be replaced first."""

    async def end_turn(self, channel: Channel | None) -> list[Change] | None:
        """What changed since `begin_turn`, or None if that is not known.

        `channel` is None when the container is gone.
        """

    def take_ref_changes(self) -> list[RefChange]:
        """What the agent did to branches, tags, HEAD and the stash since the last call."""

    def refusal(self, path: str, *, write: bool) -> Denial | None:
        """Why an ACP file request for this absolute, normalised path is refused. It does no I/O."""

    def briefing(self) -> str:
        """What to tell the agent about hidden and read-only paths."""

    def notice(self) -> str:
        """What the user has to do after a turn, such as applying a review. It is often empty."""

    def failure(self) -> SandboxError | None:
        """Why the turn that just ended must fail: a part of its work is not where it belongs."""

    async def leave(self) -> None:
        """Remove what the last agent left in our own state, and the next run will not use."""

    def close(self) -> None:
        """Release what is held, once the last container is gone. It does not wait for a scan."""
