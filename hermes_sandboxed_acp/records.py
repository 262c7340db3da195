"""What a turn leaves behind, in the shape of `run --json`."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Json = dict[str, Any]

RESULT_FORMAT = 1


@dataclass(frozen=True)
class Denial:
    kind: Literal["network", "fs", "permission", "tool"]
    target: str
    rule: str
    remedy: str = ""


@dataclass(frozen=True)
class Change:
    path: str  # relative to the workspace
    change: Literal["created", "modified", "deleted"]
    host_executable: bool = False
    reason: str = ""  # why the host may run it


@dataclass
class TurnResult:
    run_id: str
    stop_reason: str | None = None
    text: str = ""
    thoughts: str = ""
    usage: Json | None = None
    tool_calls: list[Json] = field(
        default_factory=list
    )  # ACP tool calls with their updates merged in
    changes: list[Change] | None = None
    denials: list[Denial] = field(default_factory=list)
    notice: str = ""  # ours, for the user: what was denied or flagged, with each remedy

    def as_json(self) -> Json:
        return {
            "format": RESULT_FORMAT,
            "run_id": self.run_id,
            "stop_reason": self.stop_reason,
            "text": self.text,
            "usage": self.usage,
            "tool_calls": [
                {
                    "id": call["toolCallId"],
                    **{key: call.get(key) for key in ("kind", "title", "status")},
                }
                for call in self.tool_calls
            ],
            "changes": None if self.changes is None else [vars(change) for change in self.changes],
            "denials": [asdict(denial) for denial in self.denials],
            # A list that `Reporter.take_denials` had to cut knows how many it left out.
            "denials_omitted": sum(getattr(self.denials, "omitted", {}).values()),
        }
