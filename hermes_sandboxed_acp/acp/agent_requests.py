"""Serves the agent's requests, and decides who answers each one.

fs/*, terminal/*              we do, inside the container
session/request_permission    the approver, which may ask the user
another known method          the editor, or else the profile's fixed reply
anything else                 nobody: it is refused
"""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from ..approvals.approver import Approver
from ..config.network import Network
from ..errors import SandboxError
from ..records import Denial, Json
from ..report.reporter import Reporter
from . import known_protocol
from .client_side import ClientSide
from .elicitation import DECLINED, elicitation_denial
from .files import Files
from .framing import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    MAX_LINE,
    METHOD_NOT_FOUND,
    RpcError,
    failure,
    method_not_found,
    part,
    success,
)
from .permissions import CANCELLED, answer_permission
from .terminals import Terminals
from .turn_recorder import TurnRecorder

MAX_OPEN_REQUESTS = 64
# The answer to one of these can be tens of megabytes.
_BULKY_METHODS = ("fs/read_text_file", "fs/write_text_file", "terminal/output")

Handler = Callable[[Json], Awaitable[Any]]


class AgentRequests:
    """The open requests of one agent process. `write` sends that process a response."""

    def __init__(
        self,
        write: Callable[[Json], Awaitable[None]],
        client: ClientSide,
        turns: Mapping[str, TurnRecorder],
        *,
        folder_of: Callable[[Json], str],
        files: Files,
        terminals: Terminals,
        fixed_replies: Mapping[str, Any],
        network: Network,
        approver: Approver,
        reporter: Reporter,
    ) -> None:
        self._write = write
        self._client = client
        self._turns = turns
        self._folder_of = folder_of
        self._fixed_replies = fixed_replies
        self._network = network
        self._approver = approver
        self._reporter = reporter

        # The task that serves each of the agent's open requests, with the request's size.
        self._serving: dict[asyncio.Task[None], int] = {}
        # The open permission requests, each with its session.
        self._permission_requests: dict[asyncio.Future[Json], str] = {}
        # This is held until a bulky answer has been written. Otherwise an agent that stops reading
        # could make us keep many such answers in memory.
        self._bulky_answer = asyncio.Lock()

        self._handlers: dict[str, Handler] = {
            "fs/read_text_file": files.read,
            "fs/write_text_file": files.write,
        }
        if client.is_editor:
            for name in ("create", "output", "wait_for_exit", "kill", "release"):
                self._handlers[f"terminal/{name}"] = getattr(terminals, name)

    async def start(self, request: Json, size: int) -> None:
        """Begin to serve a request of `size` bytes, or refuse it if too many are open."""
        open_bytes = sum(self._serving.values()) + size
        if len(self._serving) >= MAX_OPEN_REQUESTS or open_bytes > MAX_LINE:
            limit = f"At most {MAX_OPEN_REQUESTS} requests, of 64 MiB in all, may be open at once"
            await self._write(failure(request, RpcError(INVALID_REQUEST, limit)))
            return
        task = asyncio.create_task(self._serve(request))
        self._serving[task] = size
        task.add_done_callback(self._serving.pop)
        # The task starts before the next message is read, so the client sees the two in order.
        await asyncio.sleep(0)

    def cancel_turn(self, session: str) -> None:
        """ACP requires that a cancelled turn's permission requests be answered as cancelled."""
        if turn := self._turns.get(session):
            turn.cancelled = True
        for question, its_session in self._permission_requests.items():
            if its_session == session:
                question.cancel()

    def close(self) -> None:
        """Stop serving, because the agent has gone."""
        for task in self._serving:
            task.cancel()

    async def _serve(self, request: Json) -> None:
        is_bulky = request["method"] in _BULKY_METHODS
        async with self._bulky_answer if is_bulky else contextlib.nullcontext():
            await self._write(await self._response_or_error(request))

    async def _response_or_error(self, request: Json) -> Json:
        try:
            return await self._response_to(request)
        except RpcError as error:
            return failure(request, error)
        except SandboxError as error:
            return failure(request, RpcError(INTERNAL_ERROR, error.message))
        except Exception as error:
            # Whatever a hostile request provokes, the agent is not left waiting. It learns only
            # the type of the error, because the text could name things on the host.
            message = f"The request failed ({type(error).__name__})"
            return failure(request, RpcError(INTERNAL_ERROR, message))

    async def _response_to(self, request: Json) -> Json:
        """Decide who answers a request of the agent: we, the approver, the editor or nobody."""
        method, params = request["method"], part(request, "params")
        if handler := self._handlers.get(method):
            return success(request, await handler(params))
        if method == "session/request_permission":
            return success(request, await self._answer_permission(request))

        if known_protocol.acts_on_host(method):
            remedy = "The agent can run commands in its container."
            self._reporter.deny(Denial("tool", method, "not-offered", remedy))
        elif self._client.is_editor:
            response = await self._offer_to_editor(request)
            is_unsupported = part(response, "error").get("code") == METHOD_NOT_FOUND
            if not (is_unsupported and method in self._fixed_replies):
                return response
        if method in self._fixed_replies:
            return success(request, self._fixed_replies[method])
        raise method_not_found(method)

    async def _offer_to_editor(self, request: Json) -> Json:
        """Return the editor's response, or ours if the request may not reach the editor."""
        # What is judged must be what the editor gets, and masking could change a URL's host.
        request = self._client.masked(request)
        method = request["method"]
        # Sent with an id, an update would escape the masking of split secrets.
        is_update = method == "session/update"
        if is_update or not known_protocol.may_reach_client(method, self._fixed_replies):
            self._client.report_unknown_method(method, sender="agent")
            return failure(request, method_not_found(method))
        if method == "elicitation/create":
            denial = elicitation_denial(part(request, "params"), self._network)
            if denial:
                self._reporter.deny(denial)
                return success(request, DECLINED)
        return await self._client.request(request)

    async def _clients_choice(self, request: Json) -> Json:
        return part(await self._client.request(self._client.masked(request)), "result")

    async def _answer_permission(self, request: Json) -> Json:
        params = part(request, "params")
        session = str(params.get("sessionId"))
        turn = self._turns.get(session)
        if turn and turn.cancelled:
            return CANCELLED
        tool_call = turn.tool_call(part(params, "toolCall")) if turn else part(params, "toolCall")
        ask_client = (
            functools.partial(self._clients_choice, request) if self._client.is_editor else None
        )
        # The question is a task of its own, so that `cancel_turn` can end it and we still answer.
        question = asyncio.ensure_future(
            answer_permission(
                params,
                tool_call,
                self._folder_of(params),
                self._approver,
                self._reporter,
                self._client.ask,
                ask_client,
            )
        )
        self._permission_requests[question] = session
        try:
            await asyncio.wait([question])
            return CANCELLED if question.cancelled() else question.result()
        finally:
            question.cancel()
            del self._permission_requests[question]
