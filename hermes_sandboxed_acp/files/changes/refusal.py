"""The one error of a change that may not be applied, which names every file at fault."""

from collections.abc import Mapping

from ...errors import SandboxError
from ...report import escaping

CHANGED_SINCE = "you have changed it since"
_MOST_NAMED = 50


def listed(reasons: Mapping[str, str]) -> str:
    lines = [
        f"  {escaping.line(path)}: {escaping.line(reason)}"
        for path, reason in sorted(reasons.items())
    ]
    rest = [f"  and {len(lines) - _MOST_NAMED:,} more"] if len(lines) > _MOST_NAMED else []
    return "\n".join(lines[:_MOST_NAMED] + rest)


class Refusal(SandboxError):
    def __init__(self, reasons: Mapping[str, str], remedy: str = "") -> None:
        if CHANGED_SINCE in reasons.values():
            remedy = "Undo your edits, or commit them and merge with `acp-sandbox diff | git apply --3way`."
        super().__init__("apply_refused", f"Nothing was applied:\n{listed(reasons)}", remedy)
        self.reasons = reasons

    @classmethod
    def check(cls, reasons: Mapping[str, str], remedy: str = "") -> None:
        """Raise if any reason is not empty."""
        if faults := {path: reason for path, reason in reasons.items() if reason}:
            raise cls(faults, remedy)
