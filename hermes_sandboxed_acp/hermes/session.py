"""The ACP session behind a Hermes conversation, and what it has to be sent for each request.

Hermes sends the whole history with every request, while an ACP session remembers it. So a request
that carries on from the last one sends only its new messages, and any other opens a new session.
That holds across containers and restarts, if the agent can load the session that it had.
"""

import hashlib
import logging
from collections.abc import Callable, Sequence

from ..acp.framing import part
from ..records import Json
from ..turns.conversation import Conversation
from ..turns.sessions import Session, takes_http_mcp
from . import model_cache
from .images import take_images
from .replies import Answer
from .request import Request
from .transcript import SessionHistory, render, text_of


def _terms(request: Request) -> str:
    """A session cannot carry on with another model or other instructions than it began with."""
    return hashlib.sha256(ascii((request.model, request.instructions)).encode()).hexdigest()


class AgentSession:
    """`stored` is what `as_json` gave, perhaps in an earlier process."""

    def __init__(
        self, conversation: Conversation, shield: Callable[[str], str], stored: Json | None = None
    ) -> None:
        self._conversation, self._shield = conversation, shield
        self._session: Session | None = None
        self._opened_on = ""
        # Whether the session has been sent nothing, here or before, and so fits any history.
        self._is_blank = False
        # The images that go with the prompt that `next_prompt` has returned.
        self.images: list[Json] = []
        # What the session holds, and the terms on which it was told that.
        self._terms: str = stored["terms"] if stored else ""
        self._history = SessionHistory.from_json(stored["history"]) if stored else None

    @property
    def current(self) -> Session:
        """The session for the prompt that `next_prompt` has returned."""
        assert self._session
        return self._session

    def as_json(self) -> Json | None:
        history = self._history
        return {"terms": self._terms, "history": history.as_json()} if history else None

    async def warm_up(self, request: Request) -> None:
        """Have a session ready for a request like this one, whose messages are not known yet."""
        if self._session:
            return
        start = self._conversation.resume if self._history else self._conversation.new_session
        if not self._take(await start(request.model), request).loaded:
            self._history = None

    async def next_prompt(
        self, request: Request, correction: str, inserted: Sequence[Json] = ()
    ) -> str:
        """Only what is new, if the session can carry on. Otherwise everything, in a new session.

        `inserted` are messages of ours, which go before the last one.
        """
        # A turn that fails leaves the session in an unknown state, so the history is forgotten
        # until this one has succeeded.
        history, self._history = self._history, None
        terms, self._terms = self._terms, _terms(request)
        unseen = history.unseen(request.messages) if history and terms == self._terms else None
        if request.policy.settings.hermes.secret_shield == "block":
            # This raises now, so that a prompt which the shield blocks starts no container.
            render(unseen or request.messages, request.messages, self._shield)
        if unseen and await self._carries_on(request):
            return self._compose(correction, unseen, inserted, request)
        if not (self._is_blank and await self._is_usable_for(request)):
            self._take(await self._conversation.new_session(request.model), request)
        self._is_blank = False
        instructions = request.instructions
        opening = instructions.opening_with_mcp if self._has_mcp else instructions.opening
        return self._compose(opening, request.messages, inserted, request)

    def answered(self, request: Request, answer: Answer) -> None:
        """Note that the session now holds the request's messages, and this answer to them."""
        row = {"role": "assistant", "content": answer.content, "tool_calls": answer.calls}
        self._history = SessionHistory(request.messages, row, answer.history_rows)

    async def _carries_on(self, request: Request) -> bool:
        """Whether the agent still has its session, or can load it in a new container."""
        if await self._is_usable_for(request):
            return True
        session = self._take(await self._conversation.resume(request.model), request)
        if not session.loaded:
            # Nothing is lost, since Hermes has the history. So the user is not troubled with it.
            logging.getLogger(__name__).info("A new session: %r", session.not_loaded_because)
        return session.loaded

    async def _is_usable_for(self, request: Request) -> bool:
        session = self._session if self._opened_on == _terms(request) else None
        return bool(session and await self._conversation.usable(session))

    def _take(self, session: Session, request: Request) -> Session:
        self._session, self._is_blank = session, not session.loaded
        # The model and the list of MCP tools are fixed as a session opens or loads.
        self._opened_on = _terms(request)
        # An agent need not list its models when it loads a session.
        if session.models or not session.loaded:
            model_ids = [model.id for model in session.models]
            model_cache.store(str(request.policy.settings.profile.agent), model_ids)
        return session

    @property
    def _has_mcp(self) -> bool:
        conversation = self._conversation
        return takes_http_mcp(conversation.capabilities) and bool(conversation.http_mcp_servers)

    def _compose(
        self, opening: str, messages: list[Json], inserted: Sequence[Json], request: Request
    ) -> str:
        conversation = self._conversation
        accepted = part(conversation.capabilities, "promptCapabilities").get("image") is True
        messages, self.images = take_images(messages, accepted=accepted, tell=conversation.show)
        if request.policy.settings.hermes.bare_prompt:
            return self._shield(text_of(messages[-1]))
        messages = [*messages[:-1], *inserted, *messages[-1:]]
        transcript = render(messages, [*request.messages, *inserted], self._shield)
        reminder = "" if self._has_mcp else request.instructions.reminder
        return "\n\n".join(filter(None, (opening, transcript, reminder)))
