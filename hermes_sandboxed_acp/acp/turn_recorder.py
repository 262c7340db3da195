"""Records one turn's reply, thoughts and tool calls from the agent's updates, in bounded memory.

The guard has masked the known secrets in an update before it arrives here.
"""

import asyncio
import itertools
import json
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import AgentError
from ..records import Json, TurnResult
from ..report.missing_commands import MissingCommands
from ..report.reporter import Reporter
from .framing import part

# A turn that passes either of these two fails.
MAX_TEXT = 64 << 20
MAX_TOOL_CALLS = 10_000

# A tool call's labels are short texts. Its details may be any JSON, and are cut once one field or
# the whole turn has had its allowance.
_LABELS = ("kind", "title", "status")
_MAX_LABEL = 500
_DETAILS = ("rawInput", "rawOutput", "content", "locations")
_MAX_FIELD = 32 << 10
_DETAIL_BUDGET = 8 << 20

# Agents put a command's output in any of these. Tools of other kinds show files, not output.
_OUTPUTS = ("content", "rawOutput", "_meta")
_KINDS_WITH_OUTPUT = ("execute", "other")
_MAX_OUTPUT_PARTS = 200

_MAX_USAGE_COUNTS = 20
_MAX_TRAILING_SECONDS = 20


def _label(value: Any, limit: int = _MAX_LABEL) -> str:
    """The value as a short text, or an empty one if it is not text."""
    return _encodable(value[:limit]) if isinstance(value, str) else ""


def _encodable(text: str) -> str:
    """JSON can carry half a surrogate pair, which nothing downstream could print."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _texts_in(values: list[Any]) -> Iterator[str]:
    """The texts among the first parts of these JSON values, at any depth."""
    for value in itertools.islice(values, _MAX_OUTPUT_PARTS):
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            parts = value.values() if isinstance(value, dict) else value
            values += itertools.islice(parts, _MAX_OUTPUT_PARTS)


class TurnRecorder:
    """Builds one turn's `result`. `on_update` also gets each update, to show it as it comes."""

    def __init__(self, reporter: Reporter, on_update: Callable[[Json], None] | None = None) -> None:
        self.result = TurnResult(reporter.run_id)
        # The guard sets this when the client sends `session/cancel`.
        self.cancelled = False
        self._reporter, self._on_update = reporter, on_update
        self._chunks = {"agent_message_chunk": bytearray(), "agent_thought_chunk": bytearray()}
        self._calls: dict[str, Json] = {}
        self._detail_left = _DETAIL_BUDGET
        self.missing = MissingCommands()
        # What an agent says while a command runs is that command's output, as the shell agent's is.
        self._running_commands: set[str] = set()
        self._read_reply = self.missing.reader()
        self._last_heard = 0.0

    def record(self, update: Json) -> None:
        """Take one update. Raise AgentError if the turn has passed a limit."""
        self._last_heard = time.monotonic()
        kind = _label(update.get("sessionUpdate"))
        text = part(update, "content").get("text")
        if kind in self._chunks and isinstance(text, str):
            self._chunks[kind] += (data := text.encode(errors="replace"))
            if self._running_commands and kind == "agent_message_chunk":
                self._read_reply(data)
            if len(self._chunks[kind]) > MAX_TEXT:
                raise AgentError(
                    "reply_too_long",
                    "The reply passed the limit of 64 MiB.",
                    "Ask for a file instead.",
                )
        elif kind in ("tool_call", "tool_call_update"):
            self._merge(update)
        if self._on_update:
            self._on_update(update)

    def tool_call(self, mentioned: Json) -> Json:
        """Complete a permission request's tool call from earlier updates.

        Some agents send only the id, and the approver needs the command.
        """
        known = self._calls.get(_label(mentioned.get("toolCallId")), {})
        return known | {key: value for key, value in mentioned.items() if value is not None}

    async def wait_for_silence(self, seconds: float) -> None:
        """Wait until no update has come for this long. Some agents write on after responding."""
        self._last_heard = began = time.monotonic()
        while not self.cancelled:
            left = min(self._last_heard + seconds, began + _MAX_TRAILING_SECONDS) - time.monotonic()
            if left <= 0:
                return
            await asyncio.sleep(min(left, 0.1))

    def answered(self, response: Any) -> None:
        """Take the stop reason and the token counts from the result of `session/prompt`."""
        stop_reason = response.get("stopReason") if isinstance(response, dict) else None
        self.result.stop_reason = _label(stop_reason) or None
        counts = list(part(response, "usage").items())[:_MAX_USAGE_COUNTS]
        usage = {_label(name): count for name, count in counts if isinstance(count, int)}
        self.result.usage = usage or None

    def finish(self) -> TurnResult:
        """Put all that was recorded into the result, however the turn ended."""
        self.result.text = self._chunks["agent_message_chunk"].decode()
        self.result.thoughts = self._chunks["agent_thought_chunk"].decode()
        self.result.tool_calls = list(self._calls.values())
        return self.result

    def _merge(self, update: Json) -> None:
        """Apply an update to its tool call. The log gets each new call and change of status."""
        name = _label(update.get("toolCallId"))
        if name not in self._calls and len(self._calls) >= MAX_TOOL_CALLS:
            message = f"The turn passed the limit of {MAX_TOOL_CALLS:,} tool calls."
            raise AgentError("too_many_tool_calls", message, "Split the task.")
        call = self._calls.setdefault(
            name, {"toolCallId": name, "kind": "other", "title": "", "status": "pending"}
        )
        before = call["status"] if update["sessionUpdate"] == "tool_call_update" else None
        for key in _LABELS:
            if label := _label(update.get(key)):
                call[key] = label
        title = update.get("title")
        if isinstance(title, str) and len(title) > _MAX_LABEL:
            # A title can be the command, and no rule may approve the part of it that we kept.
            # No rule approves a line with a command substitution, so this ending prevents that.
            call["title"] += " $(…cut"
        for key in _DETAILS:
            if update.get(key) is not None:
                call[key] = self._kept(key, update[key])
        self._watch_output(call, update)
        if call["status"] != before:
            self._reporter.event("tool_call", id=name, **{key: call[key] for key in _LABELS})

    def _watch_output(self, call: Json, update: Json) -> None:
        if call["kind"] == "execute" and call["status"] in ("pending", "in_progress"):
            self._running_commands.add(call["toolCallId"])
        else:
            self._running_commands.discard(call["toolCallId"])
        if call["kind"] in _KINDS_WITH_OUTPUT:
            self.missing.scan("\n".join(_texts_in([update.get(key) for key in _OUTPUTS])))

    def _kept(self, key: str, value: Any) -> Any:
        """The detail itself if there is room, or else the start of its JSON text."""
        text = json.dumps(value)
        room = min(_MAX_FIELD, self._detail_left)
        self._detail_left -= min(len(text), room)
        if len(text) <= room:
            return value
        cut = f"{text[:room]}…"
        if key == "content":
            # Readers expect `content` to be a list of blocks.
            return [{"type": "content", "content": {"type": "text", "text": cut}}]
        return {"cut": cut}
