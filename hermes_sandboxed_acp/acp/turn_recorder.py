"""Records one turn from the agent's updates, in bounded memory."""

import asyncio
import json
import time
from collections.abc import Callable
from typing import Any

from ..errors import AgentError
from ..records import Json, TurnResult
from ..report.reporter import Reporter
from .framing import part

MAX_TEXT = 64 << 20
MAX_TOOL_CALLS = 10_000
_MAX_FIELD = 32 << 10
_MAX_LABEL = 500
_DETAIL_BUDGET = 8 << 20
_MAX_TRAILING_SECONDS = 20
_LABELS = ("kind", "title", "status")
_DETAILS = ("rawInput", "rawOutput", "content", "locations")


def _label(value: Any, limit: int = _MAX_LABEL) -> str:
    return _encodable(value[:limit]) if isinstance(value, str) else ""


def _encodable(text: str) -> str:
    """JSON can carry half a surrogate pair, which nothing downstream could print."""
    return text if text.isascii() else text.encode(errors="replace").decode()


class Turn:
    def __init__(self, reporter: Reporter, on_update: Callable[[Json], None] | None = None) -> None:
        self.result = TurnResult(reporter.run_id)
        self.cancelled = False
        self._reporter, self._on_update = reporter, on_update
        self._chunks = {"agent_message_chunk": bytearray(), "agent_thought_chunk": bytearray()}
        self._calls: dict[str, Json] = {}
        self._detail_left = _DETAIL_BUDGET
        self._last_heard = 0.0

    def record(self, update: Json) -> None:
        self._last_heard = time.monotonic()
        kind = _label(update.get("sessionUpdate"))
        if kind in self._chunks and isinstance(text := part(update, "content").get("text"), str):
            self._chunks[kind] += text.encode(errors="replace")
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
        """A permission request's tool call, completed from earlier updates: some agents send only its id."""
        known = self._calls.get(_label(mentioned.get("toolCallId")), {})
        return known | {key: value for key, value in mentioned.items() if value is not None}

    async def wait_for_silence(self, seconds: float) -> None:
        self._last_heard = began = time.monotonic()
        while not self.cancelled:
            left = min(self._last_heard + seconds, began + _MAX_TRAILING_SECONDS) - time.monotonic()
            if left <= 0:
                return
            await asyncio.sleep(min(left, 0.1))

    def answered(self, response: Any) -> None:
        self.result.stop_reason = (
            _label(response.get("stopReason") if isinstance(response, dict) else None) or None
        )
        counts = part(response, "usage").items()
        self.result.usage = {
            _label(k): v for k, v in list(counts)[:20] if isinstance(v, int)
        } or None

    def finish(self) -> TurnResult:
        self.result.text = self._chunks["agent_message_chunk"].decode()
        self.result.thoughts = self._chunks["agent_thought_chunk"].decode()
        self.result.tool_calls = list(self._calls.values())
        return self.result

    def _merge(self, update: Json) -> None:
        name = _label(update.get("toolCallId"))
        if name not in self._calls and len(self._calls) >= MAX_TOOL_CALLS:
            message = f"The turn passed the limit of {MAX_TOOL_CALLS:,} tool calls."
            raise AgentError("too_many_tool_calls", message, "Split the task.")
        call = self._calls.setdefault(
            name, {"toolCallId": name, "kind": "other", "title": "", "status": "pending"}
        )
        before = call["status"] if update["sessionUpdate"] == "tool_call_update" else None
        call.update({key: label for key in _LABELS if (label := _label(update.get(key)))})
        if isinstance(title := update.get("title"), str) and len(title) > _MAX_LABEL:
            # A title can be the command, and no rule may approve the part of it that we kept.
            call["title"] += " $(…cut"
        for key in _DETAILS:
            if update.get(key) is not None:
                call[key] = self._kept(key, update[key])
        if call["status"] != before:
            self._reporter.event("tool_call", id=name, **{key: call[key] for key in _LABELS})

    def _kept(self, key: str, value: Any) -> Any:
        text = json.dumps(value)
        room = min(_MAX_FIELD, self._detail_left)
        self._detail_left -= min(len(text), room)
        if len(text) <= room:
            return value
        cut = f"{text[:room]}…"
        return (
            [{"type": "content", "content": {"type": "text", "text": cut}}]
            if key == "content"
            else {"cut": cut}
        )
