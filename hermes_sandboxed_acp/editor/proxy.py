"""Relays messages between an editor and the sandboxed agent, and sees each request answered."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

from ..acp.framing import INTERNAL_ERROR, RpcError, failure
from ..acp.guard import ClientCallbacks
from ..acp.known_protocol import OPENS_SESSION
from ..config.schema import Settings
from ..errors import AgentError, SandboxError
from ..records import Json
from ..sandbox.lifecycle import new_reporter
from .backend import Backend, Starter, unanswered
from .host_questions import HostQuestions
from .prompts import Notices, Prompts
from .sessions import SETS_OPTION

_PARTING_SECONDS = 2
# These get a deadline. A sign-in, or a method that we do not know, may be waiting for a person.
_ANSWERED_PROMPTLY = (*OPENS_SESSION, *SETS_OPTION, "session/list")


def _as_rpc_error(error: SandboxError) -> RpcError:
    return RpcError(INTERNAL_ERROR, str(error), {"code": error.code, "remedy": error.remedy})


class EditorProxy:
    """`receive` takes the editor's messages, and `write` is called with those for the editor."""

    def __init__(
        self,
        settings: Settings,
        folder: Path | None,
        write: Callable[[Json], Awaitable[None]],
        show: Callable[[str], None],
        starter: Starter,
        reword: Callable[[str], str] = lambda message: message,
    ) -> None:
        notices = Notices(write, show, reword)
        self._write, self._show = write, show
        self._answer_seconds = settings.turns.start_timeout
        self._reporter = new_reporter(settings, os.environ, notices.tell)
        self._client = ClientCallbacks(self._deliver, remark=show, is_editor=True)
        self.backend = Backend(
            settings, folder, self._reporter, self._client, starter, self._fail_unanswered
        )
        self._prompts = Prompts(self.backend, notices, settings.turns.timeout)
        self._host_questions = HostQuestions(write, self._prompts.running_session)
        self._client.ask = self._host_questions.ask
        self._deadlines: dict[Any, asyncio.TimerHandle] = {}  # by request id
        self._tasks: set[asyncio.Task[None]] = set()

    async def receive(self, message: Json) -> None:
        """Take one message from the editor.

        This never waits for the agent: we must see the editor leave even if the agent is frozen.
        """
        method = message.get("method")
        if self._host_questions.take(message):
            return
        if method == "session/cancel" and self._prompts.cancel(message):
            return
        if method is None or "id" not in message:
            if self.backend.agent.alive:
                self._spawn(self.backend.agent.guard.send(message))
        elif method == "session/prompt":
            try:
                response = self._prompts.accept(message)
            except RpcError as error:
                await self._write(failure(message, error))
            else:
                self._spawn(self._answer(message, response))
        elif method == "initialize":
            self._spawn(self._answer(message, self.backend.initialize(message)))
        else:
            self._spawn(self._answer(message, self._forward(message)))

    async def finish(self) -> None:
        """The editor's input has ended. Requests that were piped in still get quick answers."""
        await asyncio.sleep(0)  # this lets the last requests queue for a start ahead of us
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.backend.until_started(), self._answer_seconds)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PARTING_SECONDS):
                while self._has_open_requests():
                    await asyncio.sleep(0.01)

    async def close(self) -> None:
        """End the open turns, which report their changes first, and remove the container."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        try:
            await self.backend.close()
        finally:
            self._reporter.close()

    def _has_open_requests(self) -> bool:
        agent = self.backend.agent
        return bool(self._tasks or (agent.alive and agent.guard.unanswered()))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, request: Json, handling: Awaitable[Json | None]) -> None:
        """Write the response or the error. None means that the agent will respond by itself."""
        try:
            response = await handling
        except RpcError as error:
            response = failure(request, error)
        except SandboxError as error:
            self._show(str(error))
            self._spawn(self.backend.stand_by())  # A start may have failed halfway.
            response = failure(request, _as_rpc_error(error))
        except OSError as error:
            response = failure(request, RpcError(INTERNAL_ERROR, str(error)))
        if response:
            await self._deliver(response)

    async def _forward(self, request: Json) -> None:
        await self.backend.get_ready_for(request)
        if request["method"] in _ANSWERED_PROMPTLY:
            self._set_deadline(request)
        await self.backend.agent.guard.send(request)

    async def _deliver(self, message: Json) -> None:
        """Pass one message to the editor."""
        if "method" not in message:
            # These come first, because the editor's prompt may arrive before `write` returns.
            self.backend.sessions.note_response(message)
            if deadline := self._deadlines.pop(message["id"], None):
                deadline.cancel()
                # The request may have started a container, and a prompt may be long in coming.
                self._spawn(self.backend.stand_by())
        await self._write(message)

    def _set_deadline(self, request: Json) -> None:
        self._deadlines[request["id"]] = asyncio.get_running_loop().call_later(
            self._answer_seconds,
            lambda: self._spawn(self._answer(request, self._give_up(request))),
        )

    async def _give_up(self, request: Json) -> None:
        """Fail a request whose deadline has passed, unless the agent is waiting for the user."""
        agent = self.backend.agent
        self._deadlines.pop(request["id"], None)
        if agent.alive and self._client.open_ids:
            self._set_deadline(request)
        elif agent.alive and agent.guard.give_up(request):
            if not self._prompts.any_open:
                await agent.kill()  # the next request then starts a new one
            raise unanswered(request)

    def _fail_unanswered(self, requests: list[Json], reason: AgentError) -> None:
        for request in requests:
            self._spawn(self._deliver(failure(request, _as_rpc_error(reason))))
