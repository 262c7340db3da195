"""Turns the agent's updates about its tool calls and its plan into one-line rows to show.

    run     npm test
    edit    src/app.py
    plan    1 of 3 done. Now: Fix the parser. Next: Run the tests.

A row is named from a fixed list that holds none of Hermes' own tools. Hermes treats those
specially: for a `write_file` it reads the named file on the host, to show a diff.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ..acp.framing import objects
from ..records import Json

MAX_ROW_CHARS = 300
# The number of tool calls in a turn is bounded already. This bounds the rows of its plan.
MAX_PLAN_ROWS = 200

# ACP's kinds of tool call. Hermes' terminal shows nine characters of a name.
_NAMES = {
    "execute": "run",
    "switch_mode": "mode",
    **{kind: kind for kind in ("read", "edit", "delete", "move", "search", "think", "fetch")},
}
_MAX_ID = 500
_MAX_PLAN_ENTRIES = 100
# Redaction comes before the cut, and is given enough text to recognise a secret that crosses it.
_MAX_READ = 16 * MAX_ROW_CHARS


@dataclass(frozen=True, eq=False)
class Row:
    name: str
    text: str


@dataclass(frozen=True)
class RowChange:
    """A row has begun if its `status` is `started`. It ends as `completed` or `failed`."""

    row: Row
    status: str


class Activity:
    """Follows one prompt. `clean` redacts a text and makes it safe to hand to Hermes."""

    def __init__(self, clean: Callable[[str], str]) -> None:
        self._clean = clean
        # By the call's id: what is known of a call that is not shown yet, its row, and those over.
        self._unshown: dict[str, Json] = {}
        self._running: dict[str, Row] = {}
        self._ended: set[str] = set()
        self._plan = ""
        self._plan_rows = 0

    def take(self, update: Json) -> list[RowChange]:
        match update:
            case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": str(call_id)}:
                return self._take_call(call_id[:_MAX_ID], update)
            case {"sessionUpdate": "plan"}:
                return self._take_plan(objects(update, "entries")[:_MAX_PLAN_ENTRIES])
        return []

    def _take_call(self, call_id: str, update: Json) -> list[RowChange]:
        if call_id in self._ended:
            return []
        status, changes = update.get("status"), []
        is_over = status in ("completed", "failed")
        if call_id not in self._running:
            call = self._unshown.pop(call_id, {})
            for key in ("kind", "title"):
                if isinstance(update.get(key), str):
                    call[key] = update[key][:_MAX_READ]
            # Claude announces a call before its model has written it, under a title that says
            # nothing, such as "Terminal".
            if update.get("rawInput") == {} and status == "pending":
                self._unshown[call_id] = call
                return []
            name = _NAMES.get(call.get("kind", ""), "tool")
            self._running[call_id] = self._row(name, _title(call.get("title", ""), update))
            changes.append(RowChange(self._running[call_id], "started"))
        if is_over:
            self._ended.add(call_id)
            changes.append(RowChange(self._running.pop(call_id), str(status)))
        return changes

    def _take_plan(self, entries: list[Json]) -> list[RowChange]:
        def steps(status: str) -> list[str]:
            chosen = (entry for entry in entries if entry.get("status") == status)
            return [str(entry.get("content"))[:_MAX_READ] for entry in chosen]

        sentences = [f"{len(steps('completed'))} of {len(entries)} done."]
        for heading, status in (("Now", "in_progress"), ("Next", "pending")):
            if listed := steps(status):
                sentences.append(f"{heading}: {'; '.join(listed)}.")
        plan = " ".join(sentences)[:_MAX_READ]
        if not entries or plan == self._plan or self._plan_rows == MAX_PLAN_ROWS:
            return []
        self._plan = plan
        self._plan_rows += 1
        row = self._row("plan", plan)
        return [RowChange(row, "started"), RowChange(row, "completed")]

    def _row(self, name: str, text: str) -> Row:
        # Hermes joins a row's lines, so that is done first, and what it shows is what was cleaned.
        shown = self._clean(" ".join(text[:_MAX_READ].split()))
        return Row(name, shown if len(shown) <= MAX_ROW_CHARS else f"{shown[:MAX_ROW_CHARS]}…")


def _title(title: str, update: Json) -> str:
    """The title, and the edited files that it does not name: Codex's is just "Editing files"."""
    diffs = (item for item in objects(update, "content")[:10] if item.get("type") == "diff")
    names = (str(diff.get("path"))[-_MAX_READ:].rpartition("/")[2] for diff in diffs)
    unnamed = [name for name in names if name not in title]
    return f"{title}: {', '.join(unnamed)}" if unnamed else title
