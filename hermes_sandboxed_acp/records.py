"""What a turn leaves behind, in the shape of `run --json`."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Json = dict[str, Any]

RESULT_FORMAT = 1


@dataclass(frozen=True)
class Denial:
    kind: Literal["network", "fs", "git", "permission", "tool"]
    target: str
    rule: str
    remedy: str = ""


@dataclass(frozen=True)
class Change:
    path: str  # relative to the workspace
    change: Literal["created", "modified", "deleted"]
    host_executable: bool = False
    reason: str = ""  # why the host may run it


@dataclass(frozen=True)
class Commit:
    id: str
    subject: str


@dataclass(frozen=True)
class RefChange:
    """A branch, a tag, HEAD or the stash that the agent changed."""

    repository: str  # the top folder of its checkout, relative to the workspace; "" for the top
    ref: str  # its full name on the host
    change: Literal["created", "advanced", "rewritten", "deleted", "switched"]
    before: str  # an object's id, or for HEAD also a branch's full name; "" if there was none
    after: str
    commits: tuple[Commit, ...] = ()  # the newest of the commits that are new to the host
    new_commits: int = 0  # their true number


@dataclass(frozen=True)
class Undoable:
    """A direct turn that `acp-sandbox undo` can take back."""

    turn: str  # what to give to `undo` and `diff`
    not_covered: tuple[str, ...] = ()  # the changed paths that it leaves as they are
    other_runs: tuple[str, ...] = ()  # those whose work may be mixed in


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
    refs: list[RefChange] = field(default_factory=list)
    undo: Undoable | None = None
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
            "refs": [asdict(ref) for ref in self.refs],
            "undo": self.undo and asdict(self.undo),
            "denials": [asdict(denial) for denial in self.denials],
            # A list that `Reporter.take_denials` had to cut knows how many it left out.
            "denials_omitted": sum(getattr(self.denials, "omitted", {}).values()),
        }
