"""A turn as Markdown, for the summary page of a GitHub Actions job."""

import os
import re
from collections.abc import Sequence

from ..errors import SandboxError
from ..records import RefChange, TurnResult
from ..report import escaping
from ..report.denials import each_rule_first, omitted_by_kind
from ..report.work_done import describe_ref, short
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
        # The table is cut short, so a flood of one kind of change must not fill it.
        flagged = [change for change in result.changes if change.host_executable]
        rows = [
            (c.path, c.change, c.reason or "yes")
            for c in each_rule_first(flagged, lambda c: c.reason)
        ]
        rows += [(c.path, c.change, "") for c in result.changes if not c.host_executable]
        parts.append(_table(("Path", "Change", "The host may run it"), rows))
    else:
        parts.append("Unknown." if result.changes is None else "None.")
    if result.refs:
        moves = [
            (describe_ref(ref), short(ref.before), short(ref.after), _subjects(ref))
            for ref in result.refs
        ]
        parts += "### Git", _table(("Change", "Before", "After", "Latest commits"), moves)
    if result.denials:
        denials = each_rule_first(result.denials, lambda denial: denial.rule)
        denied = [(denial.kind, denial.target, denial.rule) for denial in denials]
        omitted = sum(omitted_by_kind(result.denials).values())
        parts += "### Denied", _table(("Kind", "Target", "Rule"), denied, omitted)
    return "\n\n".join(parts) + "\n\n"


def _subjects(ref: RefChange) -> str:
    return "; ".join(commit.subject for commit in ref.commits)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"


def _verbatim(text: str) -> str:
    """A code block whose fence is longer than any in the text, so the text cannot close it."""
    shown = escaping.terminal(_cut(text, _LONGEST_TEXT)).rstrip()
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", shown))])
    return f"{fence}text\n{shown}\n{fence}"


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]], omitted: int = 0) -> str:
    """The first rows, and a count of the others. `omitted` rows were never recorded."""
    shown = [heads, ["---"] * len(heads)]
    for row in rows[:_MOST_ROWS]:
        shown.append([escaping.markdown(_cut(cell, _LONGEST_CELL)) for cell in row])
    table = "\n".join(f"| {' | '.join(row)} |" for row in shown)
    more = len(rows[_MOST_ROWS:]) + omitted
    return f"{table}\n\nAnd {more:,} more." if more else table
