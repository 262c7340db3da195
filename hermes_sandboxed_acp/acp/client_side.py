"""The guard's end towards the client: requests that are put to it, and what its user is told."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from ..approvals.question import Answer, Ask, Question
from ..policy.secrets.stream_masking import mask_json
from ..records import Json
from ..report import escaping
from ..report.reporter import Reporter

_MAX_NAME = 100
_MAX_NAMES = 20


@dataclass
class ClientCallbacks:
    """The client's side of the guard. It stays the same when the agent's process is replaced."""

    # Takes each message that is meant for the client.
    deliver: Callable[[Json], Awaitable[None]]
    # Asks a person about a host, and about a permission if the client is not an editor.
    ask: Ask | None = None
    # Takes what belongs in the editor's log and not in a reply.
    remark: Callable[[str], None] = lambda _: None
    # The ids of the agent's requests that the client has not answered.
    open_ids: set[Any] = field(default_factory=set)
    # An editor gets the agent's notifications and requests. Our own client gets only responses.
    is_editor: bool = False

    async def ask_now(self, question: Question) -> Answer:
        """Uses the `ask` of this moment, because Hermes replaces it for every turn."""
        return await self.ask(question) if self.ask else None


class ClientSide:
    """The client, as the guard of one agent process reaches it."""

    def __init__(self, callbacks: ClientCallbacks, reporter: Reporter) -> None:
        self._callbacks = callbacks
        self.deliver, self.remark = callbacks.deliver, callbacks.remark
        self.is_editor = callbacks.is_editor
        self._reporter = reporter
        # The responses that this process waits for, by the ids that the client was given.
        self._awaited: dict[Any, asyncio.Future[Json]] = {}

    @property
    def ask(self) -> Ask | None:
        """This is looked up for each question, because Hermes replaces it for every turn."""
        return self._callbacks.ask

    async def request(self, request: Json) -> Json:
        """Put a request of the agent to the client, and return the response."""
        # The editor may still show a dialog with this id, perhaps from an earlier process. The
        # answer to that dialog must not answer the new request, so the new one gets another id.
        number = request["id"]
        if number in self._callbacks.open_ids:
            number = secrets.token_hex(8)
        self._callbacks.open_ids.add(number)
        response = self._awaited[number] = asyncio.get_running_loop().create_future()
        try:
            await self.deliver({**request, "id": number})
            return {**await response, "id": request["id"]}
        finally:
            del self._awaited[number]

    def take_response(self, response: Json) -> None:
        """Hand the client's response to the `request` that waits for it, if one still does."""
        self._callbacks.open_ids.discard(response["id"])
        waiting = self._awaited.get(response["id"])
        if waiting and not waiting.done():
            waiting.set_result(response)

    def masked(self, message: Json) -> Json:
        """The message with known secrets masked. Its id stays, so that it can still be matched."""
        masked: Json = mask_json(message, self._reporter.redactor)
        if "id" in message:
            masked["id"] = message["id"]
        return masked

    def report_unknown_method(self, method: str, *, sender: str) -> None:
        self._reporter.tell(
            f"The {sender}'s {self.listed([method])} was not passed on: the sandbox cannot guard "
            "that method. Only ACP version 1 and `_` extensions pass.",
            topic=f"the {sender}'s unknown methods",
        )

    def report_capabilities(self, dropped: list[str], owner: str) -> None:
        """Real agents announce drafts at every start, so this goes to the log and not the chat."""
        # Our own client would not have used them anyway.
        if dropped and self.is_editor:
            message = (
                f"These capabilities of the {owner} were not passed on, because the sandbox cannot "
                f"guard them: {self.listed(dropped)}."
            )
            self._reporter.event("notice", message=message)
            self.remark(message)

    def listed(self, names: list[str]) -> str:
        """Names that a peer chose, made fit for one line of ours."""
        masked = map(self._reporter.redactor.redact_known, names[:_MAX_NAMES])
        return escaping.line(", ".join(name[:_MAX_NAME] for name in masked))
