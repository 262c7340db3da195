"""What the sandbox asks of a workspace, however it gets into the container."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ..channel.host import Channel
from ..engines.base import Mount, Scratch, Volume
from ..records import Change, Denial


@dataclass(frozen=True)
class Layout:
    mounts: Sequence[Mount | Scratch | Volume]
    owner: tuple[int, int]
    env: Mapping[str, str] = field(default_factory=dict)


class Workspace(Protocol):
    """Outlives its containers: `lay_out` and `enter` run again for each replacement."""

    root: Path  # the same path inside as outside

    async def lay_out(self) -> Layout:
        """Scan, and say what a new container mounts."""

    async def enter(self, channel: Channel) -> None:
        """Verify or fill the new container's view, before anything untrusted runs in it."""

    async def begin_turn(self, channel: Channel) -> bool:
        """Take the baseline of the change report. False means that the container must be replaced first."""

    async def end_turn(self, channel: Channel | None) -> list[Change] | None:
        """What changed since `begin_turn`, or None if unknown. `channel` is None when the container is gone."""

    def refusal(self, path: str, *, write: bool) -> Denial | None:
        """Why an ACP file request for this absolute, normalised path is refused. Opens nothing."""

    def briefing(self) -> str:
        """For the agent: what is hidden and read-only."""

    def notice(self) -> str:
        """For the user, after a turn: what is theirs to do now, such as applying a review. Often empty."""

    def close(self) -> None:
        """Called once the last container is gone."""
