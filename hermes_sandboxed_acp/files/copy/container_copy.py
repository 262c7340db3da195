"""What we know of the copy in the present container. Sending and receiving both keep it true."""

from dataclasses import dataclass, field

from .collector import CopyState, Refused


@dataclass
class ContainerCopy:
    state: CopyState = field(default_factory=lambda: CopyState({}, {}, 0))
    # The copy differs from `state` at these paths, because their changes may not come back.
    refused: dict[str, Refused] = field(default_factory=dict)
    # The folders that the container keeps to itself, as of the last collection.
    staying: set[str] = field(default_factory=set)
    # After a transfer that was cut short, what the copy holds is nobody's work.
    in_sync: bool = False

    def empty(self) -> None:
        """Call this for each new container."""
        self.state, self.refused = CopyState({}, {}, 0), {}
