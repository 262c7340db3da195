"""Divides a run's audit log into its turns, and the stretches before, between and after them.

A record does not name its turn. A turn reaches from a `prompt` to an `outcome`, and a command of
`exec` has only the `outcome`. Turns that overlap, as an editor's may, share one chapter.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ..records import Json


@dataclass
class Chapter:
    records: list[Json] = field(default_factory=list)

    def of(self, event: str) -> list[Json]:
        return [record for record in self.records if record.get("event") == event]


def time_of(record: Json) -> datetime | None:
    try:
        return datetime.fromisoformat(str(record.get("time")).removesuffix("Z"))
    except ValueError:
        return None


def amount(record: Json, key: str) -> float:
    value = record.get(key)
    return value if isinstance(value, int | float) else 0


def chapters(records: Iterable[Json]) -> list[Chapter]:
    found, open_turns = [Chapter()], 0
    for record in records:
        event = record.get("event")
        if event == "prompt" and not open_turns:
            found.append(Chapter())
        chapter = _where_it_was_opened(record, found) if event == "connection" else found[-1]
        chapter.records.append(record)
        if event == "prompt":
            open_turns += 1
        elif event == "outcome":
            open_turns = max(open_turns - 1, 0)
            if not open_turns:
                found.append(Chapter())
    return [chapter for chapter in found if chapter.records]


def _where_it_was_opened(connection: Json, found: list[Chapter]) -> Chapter:
    """A connection is logged when it closes, and one that is kept alive outlasts its turn."""
    closed = time_of(connection)
    if closed is None:
        return found[-1]
    opened = closed - timedelta(seconds=amount(connection, "seconds"))
    for chapter, earlier in zip(reversed(found), reversed(found[:-1]), strict=False):
        # A turn begins with its prompt, and any other stretch where the turn before it ended.
        is_turn = chapter.records and chapter.records[0].get("event") == "prompt"
        edge = chapter.records[0] if is_turn else next(iter(earlier.of("outcome")[::-1]), {})
        if (time_of(edge) or opened) <= opened:
            return chapter
    return found[0]
