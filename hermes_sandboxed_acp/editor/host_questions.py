"""Asks the editor's user about a host, in the dialog that the editor has for tool calls."""

import asyncio
import itertools
import secrets
from collections.abc import Awaitable, Callable

from ..acp.framing import part
from ..approvals.question import Answer, Question
from ..records import Json

# Each option's id, with its kind, its label and what it means.
_OPTIONS: dict[str, tuple[str, str, Answer]] = {
    "run": ("allow_once", "Allow for this run", "run"),
    "always": ("allow_always", "Always allow in this workspace", "always"),
    "no": ("reject_once", "No", False),
}


class HostQuestions:
    """`session` gives the session in which to ask, or None if no prompt is running."""

    def __init__(
        self, write: Callable[[Json], Awaitable[None]], session: Callable[[], str | None]
    ) -> None:
        self._write, self._session = write, session
        # The agent never sees this, so it can neither take our answers nor reword our tool calls.
        self._prefix = f"acp-sandbox-host-{secrets.token_hex(8)}-"
        self._numbers = itertools.count(1)
        self._awaited: dict[str, asyncio.Future[Json]] = {}

    async def ask(self, question: Question) -> Answer:
        session = self._session()
        if session is None:
            return None
        name, answer = f"{self._prefix}{next(self._numbers)}", None
        offered = [key for key in _OPTIONS if key != "always" or question.offers_always]
        response = self._awaited[name] = asyncio.get_running_loop().create_future()
        try:
            await self._write(_request(name, session, question, offered))
            outcome = part(part(await response, "result"), "outcome")
            if outcome.get("outcome") == "selected" and outcome.get("optionId") in offered:
                answer = _OPTIONS[outcome["optionId"]][2]
            return answer
        finally:
            del self._awaited[name]
            # A call that has ended no longer shows its buttons, in case it ended unanswered.
            status = "completed" if answer else "failed"
            update = {"sessionUpdate": "tool_call_update", "toolCallId": name, "status": status}
            params = {"sessionId": session, "update": update}
            await self._write({"jsonrpc": "2.0", "method": "session/update", "params": params})

    def take(self, message: Json) -> bool:
        """Whether a message of the editor answers one of our questions, however late."""
        name = message.get("id")
        if "method" in message or not (isinstance(name, str) and name.startswith(self._prefix)):
            return False
        response = self._awaited.get(name)
        if response and not response.done():
            response.set_result(message)
        return True


def _request(name: str, session: str, question: Question, offered: list[str]) -> Json:
    # In a code block, no editor makes a link of the name or reads its `_` as emphasis.
    text = {"type": "text", "text": f"```\n{question.detail}\n```"}
    tool_call = {
        "toolCallId": name,
        "title": f"acp-sandbox: {question.title}",
        "kind": "fetch",
        "status": "pending",
        "content": [{"type": "content", "content": text}],
    }
    options = [
        {"optionId": key, "kind": _OPTIONS[key][0], "name": _OPTIONS[key][1]} for key in offered
    ]
    params = {"sessionId": session, "toolCall": tool_call, "options": options}
    return {"jsonrpc": "2.0", "id": name, "method": "session/request_permission", "params": params}
