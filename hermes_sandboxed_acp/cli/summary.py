"""A turn as Markdown, for the summary page of a GitHub Actions job."""

import os
import re
from collections.abc import Sequence

from ..errors import SandboxError
from ..records import TurnResult
from ..report import escaping
from .output import say

# Escaped, the fullest summary stays under GitHub's 1 MiB.
_MOST_ROWS = 50
_LONGEST_CELL = 200
_LONGEST_TEXT = 10_000


def write_step_summary(result: TurnResult, error: SandboxError | None) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "a", encoding="utf-8") as file:
                file.write(summary(result, error))
        except OSError as failure:
            say(f"acp-sandbox: The job summary was not written to {path}: {failure.strerror}.")


def summary(result: TurnResult, error: SandboxError | None) -> str:
    outcome = f"failed ({error.code})" if error else "finished"
    parts = [f"## The sandboxed agent {escaping.markdown(outcome)}", f"Run `{result.run_id}`"]
    if error:
        parts.append(_verbatim(str(error)))
    if result.text.strip():
        parts += "### Reply", _verbatim(result.text)
    parts.append("### Changes")
    if result.changes:
        flagged_first = sorted(result.changes, key=lambda change: not change.host_executable)
        rows = [
            (c.path, c.change, (c.reason or "yes") if c.host_executable else "")
            for c in flagged_first
        ]
        parts.append(_table(("Path", "Change", "The host may run it"), rows))
    else:
        parts.append("Unknown." if result.changes is None else "None.")
    if result.denials:
        denied = [(denial.kind, denial.target, denial.rule) for denial in result.denials]
        parts += "### Denied", _table(("Kind", "Target", "Rule"), denied)
    return "\n\n".join(parts) + "\n\n"


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"


def _verbatim(text: str) -> str:
    """In a fence longer than any inside it."""
    shown = escaping.terminal(_cut(text, _LONGEST_TEXT)).rstrip()
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", shown))])
    return f"{fence}text\n{shown}\n{fence}"


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [
        [escaping.markdown(_cut(cell, _LONGEST_CELL)) for cell in row] for row in rows[:_MOST_ROWS]
    ]
    table = "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *cells))
    return table + (f"\n\nAnd {len(rows) - _MOST_ROWS:,} more." if len(rows) > _MOST_ROWS else "")
