"""The answer to one request while the agent is still writing it.

Each piece goes to Hermes' screen as soon as it is known to be safe, and the finished answer holds
the very same text. So nothing shows live that the reply would not show.
"""

from collections.abc import Iterable

from ..policy.commands.tool_calls import Parsed, StreamParser
from ..records import Json
from .activity import RowChange
from .outgoing import ReplyText
from .replies import Answer, Reply
from .request import Request
from .screen import Thoughts


class Draft:
    def __init__(self, request: Request, reply: Reply) -> None:
        self.request, self.reply = request, reply
        self.text = ReplyText(reply.emit, in_terminal=request.in_terminal)
        # The gateway can put the reasoning in front of the reply, and then reads both for paths.
        self._thoughts = ReplyText(
            lambda text: reply.show(Thoughts(text)), in_terminal=request.in_terminal
        )
        self._parser = StreamParser()

    def take(self, update: Json, rows: Iterable[RowChange]) -> None:
        """Add one of the agent's updates. Its `<tool_call>` blocks are kept out of the text."""
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(chunk)}}:
                if chunk:
                    self._thoughts.end_paragraph()
                self.text.add(self._parser.feed(chunk))
            case {"sessionUpdate": "agent_thought_chunk", "content": {"text": str(chunk)}}:
                self._thoughts.add(chunk)
        for change in rows:
            if change.status == "started":
                self._end_paragraphs()
            self.reply.show(change)

    def end_of_prompt(self) -> Parsed:
        """Release the words that were held back, and return the calls that were among them."""
        parsed, self._parser = self._parser.finish(), StreamParser()
        self.text.add(parsed.text)
        self._end_paragraphs()
        return parsed

    def answer(self, calls: list[Json]) -> Answer:
        self._end_paragraphs()
        return Answer(self.text.text, self._thoughts.text, calls)

    def _end_paragraphs(self) -> None:
        self._thoughts.end_paragraph()
        self.text.end_paragraph()
