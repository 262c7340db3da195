"""Stands between one agent process and its client. Messages pass whole, unless they would act on the host."""

import asyncio
import contextlib
import functools
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..approvals.approver import Approver, Ask
from ..channel.host import Channel
from ..channel.wire import Duplex
from ..config.schema import Settings
from ..errors import AgentError, SandboxError
from ..files.workspace import Workspace
from ..records import Denial, Json
from ..report.notices import briefing, sign_in_remedy
from ..report.reporter import Reporter
from . import message_filter
from .files import Files
from .framing import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    MAX_LINE,
    METHOD_NOT_FOUND,
    RpcError,
    encode,
    failure,
    messages,
    objects,
    part,
    success,
)
from .permissions import CANCELLED, answer_permission
from .terminals import Terminals
from .turn_recorder import Turn

MAX_OPEN_REQUESTS = 64
_BULKY_METHODS = ("fs/read_text_file", "fs/write_text_file", "terminal/output")

Handler = Callable[[Json], Awaitable[Any]]


@dataclass
class ClientCallbacks:
    """The user's side of the guard."""

    deliver: Callable[[Json], Awaitable[None]]
    ask: Ask | None = None
    remark: Callable[[str], None] = lambda _: (
        None
    )  # for what belongs in the editor's log, not in a reply
    open_ids: set[Any] = field(default_factory=set)  # of requests that the client has not answered
    is_editor: bool = (
        False  # takes the agent's notifications and questions, and not only its responses
    )


class Guard:
    def __init__(
        self,
        agent: Duplex,
        front: ClientCallbacks,
        *,
        settings: Settings,
        channel: Channel,
        workspace: Workspace,
        env: Mapping[str, str],
        approver: Approver,
        reporter: Reporter,
    ) -> None:
        self._agent, self._front = agent, front
        self._settings, self._workspace, self._approver, self._reporter = (
            settings,
            workspace,
            approver,
            reporter,
        )
        self.turns: dict[str, Turn] = {}  # by session
        self.muted: set[str] = set()  # sessions whose replay the client has seen already
        self._briefed: set[str] = set()
        self._refused_auth: set[str] = set()
        self._awaiting_agent: dict[
            Any, asyncio.Future[Json] | None
        ] = {}  # None: the client takes the response
        self._awaiting_client: dict[Any, asyncio.Future[Json]] = {}
        self._serving: dict[asyncio.Task[None], int] = {}  # with each request's size
        self._asking: dict[
            asyncio.Future[Json], str
        ] = {}  # open permission requests, with their sessions
        self._bulky = (
            asyncio.Lock()
        )  # held until the answer is written, or a deaf agent would pile them up here

        files = Files(
            channel, workspace, reporter, missing_reads_empty=settings.acp.missing_files_read_empty
        )
        self._terminals = Terminals(channel, env, str(workspace.root), reporter)
        self._handlers: dict[str, Handler] = {
            "fs/read_text_file": files.read,
            "fs/write_text_file": files.write,
        }
        if front.is_editor:
            for name in ("create", "output", "wait_for_exit", "kill", "release"):
                self._handlers[f"terminal/{name}"] = getattr(self._terminals, name)

    # From the client

    async def send(self, message: Json) -> None:
        """Pass on a client's message. A response to it is delivered in order with the agent's notifications."""
        if "method" not in message:
            self._front.open_ids.discard(message["id"])
            if (waiting := self._awaiting_client.get(message["id"])) and not waiting.done():
                waiting.set_result(message)
            return
        try:
            self._screen(message)
        except RpcError as error:
            if "id" in message:
                await self._front.deliver(failure(message, error))
            return
        if "id" in message:
            self._awaiting_agent[message["id"]] = None
        await self._write(message)

    async def call(self, request: Json) -> Json:
        """Pass on a client's request, and return its response instead of delivering it."""
        try:
            self._screen(request)
        except RpcError as error:
            return failure(request, error)
        response: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._awaiting_agent[request["id"]] = response
        await self._write(request)
        return await response

    def unanswered(self) -> list[Json]:
        """The client's requests that the agent will now never answer."""
        return [{"id": number} for number, caller in self._awaiting_agent.items() if caller is None]

    def give_up(self, request: Json) -> bool:
        """Drop the response, should it still come. False if it has come."""
        if waiting := request["id"] in self._awaiting_agent:
            del self._awaiting_agent[request["id"]]
        return waiting

    def _screen(self, message: Json) -> None:
        method, params = message["method"], part(message, "params")
        session = str(params.get("sessionId"))
        if method == "initialize":
            message_filter.offer_capabilities(params, terminal=self._front.is_editor)
        elif method == "authenticate" and str(params.get("methodId")) in self._refused_auth:
            raise RpcError(
                INVALID_PARAMS,
                f"That sign-in cannot work in the sandbox. {sign_in_remedy(self._settings)}",
            )
        elif method == "session/prompt":
            self._brief(session, params)
        elif method == "session/cancel":
            self._cancel(session)
        if method.startswith("session/") and params.get("cwd") is not None:
            message_filter.confine_folders(params, self._workspace.root, self._reporter)
        if "mcpServers" in params:
            message_filter.drop_mcp_servers(
                params, self._settings.acp.pass_mcp_secrets, self._reporter
            )

    def _brief(self, session: str, params: Json) -> None:
        if session not in self.turns:
            raise RpcError(INVALID_REQUEST, "A prompt must be a request")
        blocks = objects(params, "prompt")
        is_slash_command = bool(blocks) and str(blocks[0].get("text", "")).lstrip().startswith("/")
        if self._settings.acp.briefing and session not in self._briefed and not is_slash_command:
            self._briefed.add(session)
            text = briefing(self._workspace.briefing(), self._settings.network.allow)
            params["prompt"] = [*blocks, {"type": "text", "text": f"\n\n{text}"}]

    def _cancel(self, session: str) -> None:
        if turn := self.turns.get(session):
            turn.cancelled = True
        for question, its_session in self._asking.items():
            if its_session == session:
                question.cancel()

    async def _write(self, message: Json) -> None:
        with contextlib.suppress(ConnectionError):  # `run` reports the agent's end, with its reason
            await self._agent.write(encode(message))

    # From the agent

    async def run(self) -> None:
        """Returns when the agent's output ends; raises AgentError if it breaks a limit."""
        try:
            async for message, size in messages(self._agent.read):
                if dropped := message_filter.drop_auth_methods(message):
                    self._note_refused_auth(dropped)
                if "method" not in message:
                    await self._response(message)
                elif "id" in message:
                    await self._request(message, size)
                else:
                    await self._notification(message)
        except RecursionError:
            raise AgentError(
                "message_too_complex", "A message held JSON nested too deeply."
            ) from None
        finally:
            for task in self._serving:
                task.cancel()

    def _note_refused_auth(self, dropped: list[str]) -> None:
        if not self._refused_auth:
            names = ", ".join(dropped)
            self._front.remark(
                f"Sign-ins that cannot work in a sandbox: {names}. {sign_in_remedy(self._settings)}"
            )
        self._refused_auth = set(dropped)

    async def _response(self, message: Json) -> None:
        if message["id"] not in self._awaiting_agent:
            return
        caller = self._awaiting_agent.pop(message["id"])
        if caller is None:
            await self._front.deliver(message)
        elif not caller.done():
            caller.set_result(message)

    async def _notification(self, message: Json) -> None:
        if message_filter.acts_on_host(message["method"]):
            return
        if message["method"] == "session/update":
            session, update = (
                str(part(message, "params").get("sessionId")),
                part(message.get("params"), "update"),
            )
            if session in self.muted:
                return
            if self._front.is_editor and isinstance(update.get("content"), list):
                update["content"] = self._terminals.as_text(update["content"])
            if turn := self.turns.get(session):
                turn.record(update)
        if self._front.is_editor:
            await self._front.deliver(message)

    async def _request(self, request: Json, size: int) -> None:
        if len(self._serving) >= MAX_OPEN_REQUESTS or sum(self._serving.values()) + size > MAX_LINE:
            limit = f"At most {MAX_OPEN_REQUESTS} requests, of 64 MiB in all, may be open at once"
            await self._write(failure(request, RpcError(INVALID_REQUEST, limit)))
            return
        task = asyncio.create_task(self._serve(request))
        self._serving[task] = size
        task.add_done_callback(self._serving.pop)
        await asyncio.sleep(
            0
        )  # it starts before the next message is read, so the client sees both in order

    async def _serve(self, request: Json) -> None:
        async with self._bulky if request["method"] in _BULKY_METHODS else contextlib.nullcontext():
            await self._write(await self._answer(request))

    async def _answer(self, request: Json) -> Json:
        try:
            return await self._respond(request)
        except RpcError as error:
            return failure(request, error)
        except SandboxError as error:
            return failure(request, RpcError(INTERNAL_ERROR, error.message))
        except (
            Exception
        ) as error:  # whatever a hostile request provokes, the agent is not left waiting
            return failure(
                request, RpcError(INTERNAL_ERROR, f"The request failed ({type(error).__name__})")
            )

    async def _respond(self, request: Json) -> Json:
        method = request["method"]
        if handler := self._handlers.get(method):
            return success(request, await handler(part(request, "params")))
        if method == "session/request_permission":
            return success(request, await self._permission(request))
        if message_filter.acts_on_host(method):
            self._reporter.deny(
                Denial(
                    "tool", method, "not-offered", "The agent can run commands in its container."
                )
            )
        elif self._front.is_editor:
            response = await self._ask_client(request)
            if (
                part(response, "error").get("code") != METHOD_NOT_FOUND
                or method not in self._settings.acp.replies
            ):
                return response
        if method in self._settings.acp.replies:
            return success(request, self._settings.acp.replies[method])
        raise RpcError(METHOD_NOT_FOUND, "Method not found", {"method": method[:200]})

    async def _ask_client(self, request: Json) -> Json:
        # A dialog that is still open, perhaps for an earlier process, must not answer a new request with its id.
        number = secrets.token_hex(8) if request["id"] in self._front.open_ids else request["id"]
        self._front.open_ids.add(number)
        response = self._awaiting_client[number] = asyncio.get_running_loop().create_future()
        try:
            await self._front.deliver({**request, "id": number})
            return {**await response, "id": request["id"]}
        finally:
            del self._awaiting_client[number]

    async def _clients_choice(self, request: Json) -> Json:
        return part(await self._ask_client(request), "result")

    async def _permission(self, request: Json) -> Json:
        params = part(request, "params")
        session = str(params.get("sessionId"))
        turn = self.turns.get(session)
        if turn and turn.cancelled:
            return CANCELLED
        tool_call = turn.tool_call(part(params, "toolCall")) if turn else part(params, "toolCall")
        ask_client = (
            functools.partial(self._clients_choice, request) if self._front.is_editor else None
        )
        question = asyncio.ensure_future(
            answer_permission(
                params, tool_call, self._approver, self._reporter, self._front.ask, ask_client
            )
        )
        self._asking[question] = session
        try:
            await asyncio.wait([question])
            return CANCELLED if question.cancelled() else question.result()
        finally:
            question.cancel()
            del self._asking[question]
