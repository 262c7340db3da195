"""Keeps track of work that stands in the workspace, but that Hermes' history does not show.

There are two ways to get there. After an interrupted or failed turn, Hermes records that the
request "was not processed". And `/undo` or `/retry` takes a turn out of the history, but leaves its
files. Either way the agent would do the work again, and the user would think that nothing happened.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ..errors import SandboxError
from ..records import Json
from .tool_history import MAX_CALLS
from .transcript import digest_of

_MAX_TURNS = 100
_MAX_LISTED = 5


@dataclass(frozen=True)
class Work:
    """What one prompt changed."""

    changed: str = ""  # a line for a person, already cleaned; "" if nothing changed
    undo: str = ""  # what to give to `acp-sandbox undo`
    review: str = ""  # in review mode, what to give to `acp-sandbox discard`


@dataclass(frozen=True)
class _Turn:
    # This names the user's message by what came before it, so that another in its place matches.
    place: str
    work: Work


def _place(messages: Sequence[Json]) -> str:
    starts = [number for number, message in enumerate(messages) if message.get("role") == "user"]
    earlier = messages[: starts[-1]] if starts else []
    return digest_of([message for message in earlier if message.get("role") != "system"])


class UnrecordedWork:
    """For one conversation. `stored` is what `as_json` gave, perhaps in an earlier process."""

    def __init__(self, stored: Json | None = None) -> None:
        stored = stored or {}
        self._turns = [_Turn(one["place"], Work(**one["work"])) for one in stored.get("turns", ())]
        # Until a turn succeeds: the rows of interrupted turns' calls, and what to tell the agent.
        self._rows: list[Json] = stored.get("rows", [])
        self._for_agent: list[str] = stored.get("for_agent", [])

    def as_json(self) -> Json:
        turns = [asdict(turn) for turn in self._turns]
        return {"turns": turns, "rows": self._rows, "for_agent": self._for_agent}

    def record(self, messages: Sequence[Json], work: Work) -> None:
        """Call after each prompt, with the messages of its request."""
        self._turns = [*self._turns, _Turn(_place(messages), work)][-_MAX_TURNS:]

    def interrupted(self, rows: list[Json], works: Sequence[Work]) -> None:
        """Call after a turn that gave no answer, with the rows of the calls that it had made."""
        changed = [work.changed for work in works if work.changed]
        if rows or changed:
            self._rows = [*self._rows, *rows][-2 * MAX_CALLS :]
            self._tell_agent(
                "Your previous turn was interrupted. Whatever the history says, what you had done "
                "by then still stands, so check before you do it again.",
                changed,
            )

    def taken_back(self, messages: Sequence[Json]) -> str:
        """A notice for the user, if this request takes the place of turns that changed files."""
        if not messages or messages[-1].get("role") != "user":
            return ""
        places, place = [turn.place for turn in self._turns], _place(messages)
        if place not in places:
            return ""
        first = places.index(place)
        self._turns, gone = self._turns[:first], self._turns[first:]
        # The newest comes first, which is the order in which to undo them.
        works = [turn.work for turn in reversed(gone) if _still_stands(turn.work)]
        if not works:
            return ""
        self._tell_agent(
            "The user has taken your last turn out of the conversation, but its changes to files "
            "still stand.",
            [work.changed for work in works],
        )
        return _notice(works)

    def for_agent(self) -> list[Json]:
        """The messages that the agent must get before the user's newest."""
        told = [{"role": "system", "content": text} for text in self._for_agent]
        return [*self._rows, *told]

    def take_rows(self) -> list[Json]:
        """Call when a turn has succeeded. The rows are for Hermes' history, which lacks them."""
        rows, self._rows, self._for_agent = self._rows, [], []
        return rows

    def _tell_agent(self, text: str, changed: list[str]) -> None:
        told = " ".join([text, *changed[:_MAX_LISTED]])
        self._for_agent = [*self._for_agent, told][-_MAX_LISTED:]


def _still_stands(work: Work) -> bool:
    if work.changed and work.undo:
        from ..files.undo import finding, store

        # A record that has expired or is damaged says nothing about the files.
        with contextlib.suppress(SandboxError, OSError):
            (root,) = finding.workspaces_of(work.undo, Path())
            return not any(turn.undone for turn in finding.turns(store.store_of(root), work.undo))
    return bool(work.changed)


def _notice(works: Sequence[Work]) -> str:
    lines = ["What you took out of the conversation had changed files, and they still stand."]
    for work in works[:_MAX_LISTED]:
        lines.append(work.changed)
        if work.undo:
            lines.append(f"To take that back: acp-sandbox undo {work.undo}")
    if len(works) > _MAX_LISTED:
        lines.append("`acp-sandbox undo --list` has the earlier turns.")
    if review := next((work.review for work in works if work.review), ""):
        lines.append(
            f"While they wait for review, `acp-sandbox discard {review}` drops them, with all "
            "else in that review."
        )
    return "\n".join(lines)
