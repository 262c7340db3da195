"""A turn as `run` shows it: the reply on stdout, and tool calls and notices on stderr."""

import io
from collections.abc import Callable

from ..acp.framing import part
from ..acp.turn_recorder import MAX_TOOL_CALLS
from ..approvals.question import Answer, Question
from ..approvals.terminal import ask_on_terminal
from ..records import Json
from ..report import escaping
from .remedies import for_caller
from .stdio import Console


class Progress:
    """Called with each of the agent's updates. Nothing here waits for a slow reader."""

    def __init__(self, redact: Callable[[str], str], *, show_reply: bool) -> None:
        self._redact, self._show_reply = redact, show_reply
        self._console, self._text = Console(), escaping.TerminalStream()
        self.flush = self._console.flush
        self._mid_line = False
        self._calls_shown = 0
        self._held: io.StringIO | None = None  # the reply, while a question is open
        self._untold: list[str] = []

    def __call__(self, update: Json) -> None:
        kind, text = update.get("sessionUpdate"), part(update, "content").get("text")
        if kind == "tool_call" and self._held is None and self._calls_shown < MAX_TOOL_CALLS:
            self._calls_shown += 1
            self.tell(f"· {escaping.line(self._redact(str(update.get('title'))[:2000]))[:120]}")
        elif kind == "agent_message_chunk" and isinstance(text, str):
            (self._reply if self._held is None else self._held.write)(text)

    async def ask(self, question: Question) -> Answer:
        """The agent's text is held back, or it could scroll the question away and show its own."""
        self.end_line()
        held = self._held = io.StringIO()
        try:
            await self.flush()
            return await ask_on_terminal(question)
        finally:
            self._held = None
            self._reply(held.getvalue())
            while self._untold:
                self.tell(self._untold.pop(0))

    def tell(self, message: str) -> None:
        if self._held is None:
            # A CI log joins both streams and obeys commands at the start of a line. Ending the
            # reply's line first keeps its line starts where the escaping saw them.
            self.end_line()
            self._console.write(2, escaping.terminal(for_caller(message)) + "\n")
        else:
            self._untold.append(message)

    def end_line(self) -> None:
        self._write(self._text.flush())
        if self._mid_line:
            self._write(self._text.feed("\n"))

    def _reply(self, text: str) -> None:
        if self._show_reply:
            self._write(self._text.feed(text))

    def _write(self, text: str) -> None:
        if text:
            self._mid_line = not text.endswith("\n")
            self._console.write(1, text)
