"""Shows a turn in Hermes while it runs. All that we use of Hermes' display is in this file.

Hermes never streams from an ACP provider. But the object that runs its conversation has callbacks
that draw words, thoughts and tool rows, and its own bridge to Codex calls them as we do. They are
no public interface. Where one is missing there is no screen, and the reply shows when it is whole.

Once it has been given any words, Hermes does not print the finished reply. So a screen gets all of
the reply's text, our notices included. Everything that it gets is already safe to hand to Hermes.
"""

import logging
import re
import secrets
import time
from dataclasses import dataclass
from typing import Any

from .activity import Row, RowChange

_NEEDED = (
    "_emit_status",
    "_fire_stream_delta",
    "_fire_reasoning_delta",
    "stream_delta_callback",
    "tool_progress_callback",
    "tool_start_callback",
    "tool_complete_callback",
)
_MAX_RUNNING_ROWS = 50
_KEY_BLOCK_EDGE = re.compile(r"-----(BEGIN|END)[A-Z ]{0,40}PRIVATE KEY-----")


@dataclass(frozen=True)
class Words:
    text: str


@dataclass(frozen=True)
class Thoughts:
    text: str


Shown = Words | Thoughts | RowChange


@dataclass(frozen=True)
class _Running:
    call_id: str
    name: str
    began: float


def active_agent() -> Any:
    """The object that runs the conversation for which the calling thread works, or None."""
    try:
        from agent.subagent_lifecycle import get_active_subagent_parent
    except ImportError:
        return None
    return get_active_subagent_parent()


def current_screen() -> "Screen | None":
    """The screen of the user's turn for which the calling thread works."""
    agent = active_agent()
    return Screen(agent) if all(hasattr(agent, name) for name in _NEEDED) else None


class Screen:
    """One request's display. It is used on the thread that waits for the request's answer.

    The callbacks read that thread's context, and a slow terminal must not stall our event loop.
    """

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self._is_streaming = bool(
            agent.stream_delta_callback or getattr(agent, "_stream_callback", None)
        )
        drawn_by = str(getattr(agent.stream_delta_callback, "__module__", ""))
        self._draws_boxes = drawn_by.startswith("hermes_cli.")
        self._chat = _ChatLines() if drawn_by.startswith("gateway.run") else None
        self._running: dict[Row, _Running] = {}
        self._has_words = False
        self._is_new_box = False

    def show(self, shown: Shown) -> None:
        match shown:
            case Words(text) if self._is_streaming:
                self._say(self._chat.feed(text) if self._chat else text)
            # Without a stream, Hermes passes the finished reasoning to the same callback itself.
            case Thoughts(text) if self._is_streaming:
                # A new box needs no gap from the thoughts in the last one.
                self._call("_fire_reasoning_delta", text.lstrip("\n") if self._is_new_box else text)
                self._is_new_box = False
            case RowChange(row, "started"):
                self._start(row)
            case RowChange(row, status):
                self._end(row, failed=status == "failed")

    @property
    def is_subagent(self) -> bool:
        """Whether the reply is read by another agent, and not by the user."""
        return self._users_agent() is not self._agent

    def warn(self, text: str) -> None:
        """Put a message of ours before the user, outside any reply. From any thread."""
        self._users_agent()._emit_status(text)

    def forget_words(self) -> None:
        """After a failure, or Hermes would show them again in front of the error."""
        self._agent._current_streamed_assistant_text = ""

    def close(self, *, answered: bool, ends_turn: bool) -> None:
        """Call when the request is over, however it ended."""
        if answered and self._chat:
            self._say(self._chat.flush())
        # The terminal would give the text of a row that never ended to the next row of its name.
        for row in list(self._running):
            self._end(row, failed=not answered)
        if ends_turn and self._draws_boxes and self._has_words:
            # If a row came after the last words, the terminal has forgotten that it showed them.
            self._agent._response_was_previewed = True

    def _users_agent(self) -> Any:
        agent = self._agent
        while (parent := getattr(agent, "_delegate_parent_ref", None)) and parent():
            agent = parent()
        return agent

    def _say(self, text: str) -> None:
        if text:
            self._has_words = self._has_words or not text.isspace()
            self._call("_fire_stream_delta", text)

    def _start(self, row: Row) -> None:
        if len(self._running) == _MAX_RUNNING_ROWS:
            self._end(next(iter(self._running)), failed=False)
        self._close_box()
        # The terminal matches an end to the oldest start of the same name. So rows that run at the
        # same time get names that differ, by spaces that it does not show.
        name = row.name
        while any(other.name == name for other in self._running.values()):
            name += " "
        running = self._running[row] = _Running(
            f"acp_{secrets.token_hex(8)}", name, time.monotonic()
        )
        self._call("tool_progress_callback", "tool.started", name, row.text, {"text": row.text})
        self._call("tool_start_callback", running.call_id, name, {"text": row.text})

    def _end(self, row: Row, *, failed: bool) -> None:
        if not (running := self._running.pop(row, None)):
            return
        self._close_box()
        result = '{"error": "failed"}' if failed else "{}"
        outcome = {"duration": time.monotonic() - running.began, "is_error": failed}
        event = ("tool.completed", running.name, None, None)
        self._call("tool_progress_callback", *event, **outcome, result=result)
        self._call(
            "tool_complete_callback", running.call_id, running.name, {"text": row.text}, result
        )

    def _close_box(self) -> None:
        """A chat would start a new message here, and later put the whole reply in that one too."""
        if self._draws_boxes:
            self._call("stream_delta_callback", None)
            self._is_new_box = True

    def _call(self, name: str, *arguments: object, **options: object) -> None:
        try:
            if callback := getattr(self._agent, name):
                callback(*arguments, **options)
        except Exception:
            # The agent's work must not be lost to a display that fails.
            logging.getLogger(__name__).debug("Hermes' %s failed", name, exc_info=True)


class _ChatLines:
    """Masks what looks like a secret in a stream, as the gateway does only in a whole reply.

    Its patterns need a whole line, or a private key's whole block, so text waits until it is one.
    """

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._unfinished: list[str] = []
        self._is_in_key = False

    def feed(self, text: str) -> str:
        finished, newline, rest = text.rpartition("\n")
        if not newline:
            self._unfinished.append(rest)
            return ""
        lines = "".join([*self._unfinished, finished, newline])
        self._lines.append(lines)
        if edges := _KEY_BLOCK_EDGE.findall(lines):
            self._is_in_key = edges[-1] == "BEGIN"
        self._unfinished = []
        shown = "" if self._is_in_key else self.flush()
        self._unfinished = [rest]
        return shown

    def flush(self) -> str:
        from agent.redact import redact_sensitive_text

        text = "".join([*self._lines, *self._unfinished])
        self._lines, self._unfinished = [], []
        return str(redact_sensitive_text(text, force=True))
