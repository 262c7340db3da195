"""Bounds what Hermes' own requests cost the user: its titles, and its background review.

The review looks through a conversation for memories and skills to save. Hermes starts one after
every ten tool calls, which for a coding agent is most turns, and sends the whole history each time.
It counts on a prompt cache that a new ACP session does not have. So here a review gets only what no
earlier one has seen, and is put off while reviews have used up their share.
"""

import json
import threading
from collections import Counter, OrderedDict
from collections.abc import Hashable, Sequence

from ..records import Json
from .transcript import digest_of, text_of

# All reviews together may send this much for each character of the conversation.
SHARE = 1.25
# Hermes reviews for memories at this interval, which a chat of short messages must not lose.
MOST_TURNS_PUT_OFF = 10
# A review needs to know what a call did, not all that it printed.
MAX_RESULT_CHARS = 1000
MAX_REVIEW_CHARS = 200_000
# Hermes' own prompt asks for these words from a review that finds nothing.
NOTHING_TO_SAVE = "Nothing to save."

_MAX_CONVERSATIONS = 200
_TITLE_WORDS = 7
_TITLE_CHARS = 60


def title_for(request: Json) -> str | None:
    """The answer to a request for a title, made of the user's first words. None for any other."""
    wanted = (request.get("extra_body") or {}).get("response_format")
    match wanted or request.get("response_format"), request.get("messages"):
        case {"json_schema": {"name": "session_title"}}, [*_, dict(message)]:
            words = text_of(message).strip().partition("\n")[0].split()[:_TITLE_WORDS]
            return json.dumps({"title": " ".join(words)[:_TITLE_CHARS]})
    return None


def _size(messages: Sequence[Json]) -> int:
    calls = (call for message in messages for call in message.get("tool_calls") or ())
    arguments = sum(len(call["function"].get("arguments") or "") for call in calls)
    return arguments + sum(len(text_of(message)) for message in messages)


def _shortened(message: Json) -> Json:
    text, half = text_of(message), MAX_RESULT_CHARS // 2
    if message.get("role") != "tool" or len(text) <= MAX_RESULT_CHARS:
        return message
    # The cuts fall between words, since half a secret is one that the shield would not recognise.
    start, end = text[:half].rsplit(None, 1)[:-1], text[-half:].split(None, 1)[1:]
    return message | {"content": " ".join([*start, "[…]", *end])}


def _newest_that_fit(messages: list[Json]) -> list[Json]:
    room = MAX_REVIEW_CHARS
    for number in reversed(range(len(messages))):
        room -= _size([messages[number]])
        if room < 0:
            return messages[number + 1 :]
    return messages


class ReviewBudget:
    """The reviews of one conversation, which Hermes runs one at a time.

    A review's request is the system prompt, the history, Hermes' instructions as a last message
    from the user, and then the review's own calls and their results.
    """

    def __init__(self) -> None:
        self._spent = 0
        # The messages that finished reviews have covered, by digest, and their size in all.
        self._reviewed: Counter[str] = Counter()
        self._reviewed_size = 0
        # The user's turns that had not been covered when the last review began.
        self._turns_at_last_start = 0
        # Of the review under way: its first request as it came and as it was sent, and its share
        # of the history.
        self._given: list[Json] = []
        self._sent: list[Json] = []
        self._covering: list[Json] = []
        self._own_rows_size = 0

    def messages_for(
        self, messages: list[Json], *, overhead: int, is_asked_for: bool
    ) -> list[Json] | None:
        """What to send in place of `messages`, or None if this review is put off.

        `overhead` is the size of our instructions. A review that the user asked for always runs.
        """
        own_rows = messages[len(self._given) :]
        if self._given and own_rows and self._goes_on(messages):
            self._spent += _size(own_rows) - self._own_rows_size
            self._own_rows_size = _size(own_rows)
            return [*self._sent, *own_rows]

        system = [message for message in messages[:1] if message.get("role") == "system"]
        history, instructions = messages[len(system) : -1], messages[-1:]
        new = self._not_reviewed(history)
        # The user who asks for a review may mean any part of the conversation.
        shown = _newest_that_fit([*map(_shortened, history if is_asked_for else new)])
        sent = [*system, *shown, *instructions]
        cost = overhead + _size(sent)
        turns = sum(message.get("role") == "user" for message in new)
        is_due = not self._spent or turns - self._turns_at_last_start >= MOST_TURNS_PUT_OFF
        allowed = SHARE * (self._reviewed_size + _size([*system, *new]))
        if not (is_asked_for or is_due or self._spent + cost <= allowed):
            return None
        self._spent += cost
        self._given, self._sent, self._covering = messages, sent, new
        self._turns_at_last_start, self._own_rows_size = turns, 0
        return sent

    def finished(self) -> None:
        """Call when a review has given its last answer. One that was cut short covers nothing."""
        self._reviewed.update(digest_of([message]) for message in self._covering)
        self._reviewed_size += _size(self._covering)
        self._given, self._sent, self._covering = [], [], []
        self._turns_at_last_start = 0

    def _goes_on(self, messages: list[Json]) -> bool:
        return digest_of(messages[: len(self._given)]) == digest_of(self._given)

    def _not_reviewed(self, history: list[Json]) -> list[Json]:
        """This goes by content and not by position, because Hermes compresses its history."""
        seen: Counter[str] = Counter()
        new = []
        for message in history:
            digest = digest_of([message])
            seen[digest] += 1
            if seen[digest] > self._reviewed[digest]:
                new.append(message)
        return new


_budgets: OrderedDict[Hashable, ReviewBudget] = OrderedDict()
_budgets_lock = threading.Lock()


def budget_of(conversation: Hashable) -> ReviewBudget:
    """From any thread. Those of the conversations that were idle longest are forgotten."""
    with _budgets_lock:
        budget = _budgets.setdefault(conversation, ReviewBudget())
        _budgets.move_to_end(conversation)
        if len(_budgets) > _MAX_CONVERSATIONS:
            _budgets.popitem(last=False)
        return budget
