"""What the user is told when changes are refused or held back."""

from collections.abc import Mapping

from ...errors import SandboxError
from ...report import escaping
from .edits import Edit

CHANGED_SINCE = "you have changed it since"
_MOST_NAMED = 50
_MOST_HELD_NAMED = 5


def listed(reasons: Mapping[str, str], most: int = _MOST_NAMED) -> str:
    """One line for each path. A name is the agent's text, so its control characters are escaped."""
    lines = [
        f"  {escaping.line(path)}: {escaping.line(reasons[path])}"
        for path in sorted(reasons)[:most]
    ]
    if len(reasons) > most:
        lines.append(f"  and {len(reasons) - most:,} more")
    return "\n".join(lines)


def held_back_advice(run: str, held: Mapping[str, Edit]) -> str:
    files = {path: edit.change for path, edit in held.items() if edit.change}
    return (
        "These changes are held back, because some of the agent's work is missing and they may "
        f"take your last copy:\n{listed(files, _MOST_HELD_NAMED)}\n"
        f"Read them with `acp-sandbox diff {run} --allow-loss`. "
        f"Then make them with `acp-sandbox apply {run} --allow-loss`, "
        f"or drop them with `acp-sandbox discard {run}`."
    )


class Refusal(SandboxError):
    """The one error of a review that may not be applied. It names every file at fault."""

    def __init__(self, reasons: Mapping[str, str], remedy: str = "") -> None:
        if CHANGED_SINCE in reasons.values():
            remedy = (
                "Undo your edits, or commit them and merge with "
                "`acp-sandbox diff | git apply --3way`."
            )
        super().__init__("apply_refused", f"Nothing was applied:\n{listed(reasons)}", remedy)
        self.reasons = reasons

    @classmethod
    def check(cls, reasons: Mapping[str, str], remedy: str = "") -> None:
        """Raises if any reason is not empty."""
        if faults := {path: reason for path, reason in reasons.items() if reason}:
            raise cls(faults, remedy)
