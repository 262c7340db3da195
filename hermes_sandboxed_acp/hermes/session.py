"""The ACP session behind a Hermes conversation, and what it has to be sent for each request.

Hermes sends the whole history with every request, while an ACP session remembers it. So a request
that carries on from the last one sends only its new messages, and any other opens a new session.
"""

from collections.abc import Callable

from ..records import Json
from ..turns.conversation import Conversation
from ..turns.sessions import Session
from . import model_cache
from .replies import Answer
from .request import Request
from .transcript import Instructions, SessionHistory, render, text_of


class AgentSession:
    # The session for the prompt that `next_prompt` has returned.
    current: Session

    def __init__(self, conversation: Conversation, shield: Callable[[str], str]) -> None:
        self._conversation, self._shield = conversation, shield
        # A session cannot carry on with another model or other instructions than it began with.
        self._opened_with: tuple[str | None, Instructions] | None = None
        self._history: SessionHistory | None = None

    async def next_prompt(self, request: Request, correction: str) -> str:
        """Only what is new, if the session can carry on. Otherwise everything, in a new session."""
        # A turn that fails leaves the session in an unknown state, so the history is forgotten
        # until this one has succeeded.
        history, self._history = self._history, None
        wanted = (request.model, request.instructions)
        if history and wanted == self._opened_with:
            unseen = history.unseen(request.messages)
            if unseen and await self._conversation.usable(self.current):
                return self._compose(correction, unseen, request)
        # The prompt is composed first, so that one which the shield blocks starts no container.
        prompt = self._compose(request.instructions.opening, request.messages, request)
        self.current = await self._conversation.new_session(request.model)
        self._opened_with = wanted
        model_ids = [model.id for model in self.current.models]
        model_cache.store(str(request.policy.settings.profile.agent), model_ids)
        return prompt

    def answered(self, request: Request, answer: Answer) -> None:
        """Note that the session now holds the request's messages, and this answer to them."""
        row = {"role": "assistant", "content": answer.content, "tool_calls": answer.calls}
        self._history = SessionHistory(request.messages, row, answer.history_rows)

    def _compose(self, opening: str, messages: list[Json], request: Request) -> str:
        if request.policy.settings.hermes.bare_prompt:
            return self._shield(text_of(messages[-1]))
        transcript = render(messages, request.messages, self._shield)
        return "\n\n".join(filter(None, (opening, transcript, request.instructions.reminder)))
