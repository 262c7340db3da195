"""One chat request of Hermes', as it is handed from Hermes' thread to our event loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..policy.commands.tool_calls import Forwarding
from ..records import Json
from ..turns.run_policy import RunPolicy
from .transcript import Instructions

if TYPE_CHECKING:
    from ..approvals.approver import Ask


@dataclass(frozen=True)
class Request:
    """One chat request, with all that had to be looked up on Hermes' own thread."""

    home: Path
    policy: RunPolicy
    environ: Mapping[str, str]
    model: str | None
    messages: list[Json]
    instructions: Instructions
    forwarding: Forwarding
    timeout: float | None
    ask: "Ask | None"
    # False for a side request, such as a title or a summary, whose reply only Hermes reads.
    for_user: bool
    # Hermes' interactive terminal only prints a reply, so nothing in it is defused or attached.
    in_terminal: bool
    # The name, description and parameters of each tool that Hermes offers.
    tools: Sequence[Json] = ()
    # What a later container finds this conversation by. A side request has none.
    lasting_key: str | None = None

    def container_inputs(self) -> object:
        """What a container is made from. A request for which this differs needs a new one."""
        environment = self.policy.settings.environment
        names = [*environment.pass_env, *(credential.env for credential in environment.credentials)]
        return self.policy, [self.environ.get(name) for name in names]
