"""The guard: every ACP message between one agent process and its client passes through here.

A message of a known method passes whole, with any fields that we do not know. The exceptions are:

    From the client (`send`, `call`)         From the agent (`run`)
    --------------------------------         ----------------------
    unknown method: refused                  unknown method: refused
    initialize: version 1, known features    initialize: version 1, known features
    folders: confined to the workspace       fs/*, terminal/*: carried out in the container
    MCP servers with secrets: dropped        permission requests: put to the approver
    first prompt: gets the briefing          a URL to open: only for an allowed host
                                             sign-ins that act on the host: dropped
                                             everything shown: known secrets masked

This module routes. The rules are in `known_protocol`, `message_filter` and `elicitation`.
"""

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
from ..config.network import Network
from ..config.schema import AcpSettings
from ..errors import AgentError, SandboxError
from ..files.workspace import Workspace
from ..policy.secrets.stream_masking import mask_json
from ..records import Denial, Json
from ..report import escaping, notices
from ..report.reporter import Reporter
from . import known_protocol, message_filter
from .elicitation import DECLINED, elicitation_denial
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
from .output_masking import UpdateMasker
from .permissions import CANCELLED, answer_permission
from .terminals import Terminals
from .turn_recorder import TurnRecorder

MAX_OPEN_REQUESTS = 64
# The answer to one of these can be tens of megabytes.
_BULKY_METHODS = ("fs/read_text_file", "fs/write_text_file", "terminal/output")
_MAX_NAME = 100
_MAX_NAMES = 20

Handler = Callable[[Json], Awaitable[Any]]


@dataclass
class ClientCallbacks:
    """The client's side of the guard. It stays the same when the agent's process is replaced."""

    # Takes each message that is meant for the client.
    deliver: Callable[[Json], Awaitable[None]]
    # Asks a person about a permission, for a client that is not an editor.
    ask: Ask | None = None
    # Takes what belongs in the editor's log and not in a reply.
    remark: Callable[[str], None] = lambda _: None
    # The ids of the agent's requests that the client has not answered.
    open_ids: set[Any] = field(default_factory=set)
    # An editor gets the agent's notifications and requests. Our own client gets only responses.
    is_editor: bool = False


@dataclass
class _ClientRequest:
    """A request of the client that the agent has not answered yet."""

    method: str
    session: str
    # Whoever waits in `Guard.call`. Without one, the response is delivered to the client.
    caller: asyncio.Future[Json] | None


class Guard:
    """Guards one agent process. `run` must be running for any response to arrive.

    `sign_in_remedy` tells the user how to sign this agent in. `sync_logins` returns once the
    redactor knows every login token that the agent has stored so far.
    """

    def __init__(
        self,
        agent: Duplex,
        client: ClientCallbacks,
        *,
        settings: AcpSettings,
        network: Network,
        sign_in_remedy: str,
        sync_logins: Callable[[], Awaitable[None]],
        channel: Channel,
        workspace: Workspace,
        env: Mapping[str, str],
        approver: Approver,
        reporter: Reporter,
    ) -> None:
        self._agent = agent
        self._client = client
        self._settings = settings
        self._network = network
        self._sign_in_remedy = sign_in_remedy
        self._sync_logins = sync_logins
        self._workspace = workspace
        self._approver = approver
        self._reporter = reporter

        # The turn under way in each session. The turn runner adds and removes them.
        self.turns: dict[str, TurnRecorder] = {}
        # The sessions that are being loaded again, whose history the client has seen already.
        self.muted: set[str] = set()

        self._briefed_sessions: set[str] = set()
        self._dropped_sign_ins: set[str] = set()
        self._has_wrong_version = False
        self._masker = UpdateMasker(reporter.redactor)
        # The open requests in each direction, by their ids.
        self._awaiting_agent: dict[Any, _ClientRequest] = {}
        self._awaiting_client: dict[Any, asyncio.Future[Json]] = {}
        # The task that serves each of the agent's open requests, with the request's size.
        self._serving: dict[asyncio.Task[None], int] = {}
        # The open permission requests, each with its session.
        self._permission_requests: dict[asyncio.Future[Json], str] = {}
        # This is held until a bulky answer has been written. Otherwise an agent that stops reading
        # could make us keep many such answers in memory.
        self._bulky_answer = asyncio.Lock()

        files = Files(
            channel, workspace, reporter, missing_reads_empty=settings.missing_files_read_empty
        )
        self._terminals = Terminals(channel, env, str(workspace.root), reporter)
        self._handlers: dict[str, Handler] = {
            "fs/read_text_file": files.read,
            "fs/write_text_file": files.write,
        }
        if client.is_editor:
            for name in ("create", "output", "wait_for_exit", "kill", "release"):
                self._handlers[f"terminal/{name}"] = getattr(self._terminals, name)

    # Messages from the client.

    async def send(self, message: Json) -> None:
        """Pass on a client's message. Its response is delivered in order with the notifications."""
        if "method" not in message:
            self._take_clients_response(message)
            return
        try:
            self._filter_clients_message(message)
        except RpcError as error:
            if "id" in message:
                await self._client.deliver(failure(message, error))
            return
        if "id" in message:
            self._expect_response(message, caller=None)
        await self._write(message)

    async def call(self, request: Json) -> Json:
        """Pass on a client's request, and return its response instead of delivering it."""
        try:
            self._filter_clients_message(request)
        except RpcError as error:
            return failure(request, error)
        response: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._expect_response(request, caller=response)
        await self._write(request)
        return await response

    def unanswered(self) -> list[Json]:
        """The requests, sent with `send`, to which the agent has not responded."""
        waiting = self._awaiting_agent.items()
        return [{"id": number} for number, request in waiting if request.caller is None]

    def give_up(self, request: Json) -> bool:
        """Drop the response, should it still come. Return False if it has come already."""
        return self._awaiting_agent.pop(request["id"], None) is not None

    def _expect_response(self, request: Json, caller: asyncio.Future[Json] | None) -> None:
        session = str(part(request, "params").get("sessionId"))
        self._awaiting_agent[request["id"]] = _ClientRequest(request["method"], session, caller)

    def _take_clients_response(self, response: Json) -> None:
        self._client.open_ids.discard(response["id"])
        waiting = self._awaiting_client.get(response["id"])
        if waiting and not waiting.done():
            waiting.set_result(response)

    def _filter_clients_message(self, message: Json) -> None:
        """Change the message in place to what the agent may get, or raise RpcError."""
        method, params = message["method"], part(message, "params")
        session = str(params.get("sessionId"))
        if self._has_wrong_version:
            raise known_protocol.wrong_version()
        if not known_protocol.may_reach_agent(method):
            self._report_unknown_method(method, sender="client")
            raise _method_not_found(method)

        if method == "initialize":
            message["params"] = params
            self._report_capabilities(known_protocol.restrict_initialize_request(params), "client")
            message_filter.offer_capabilities(params, terminal=self._client.is_editor)
        elif method == "authenticate" and str(params.get("methodId")) in self._dropped_sign_ins:
            raise RpcError(
                INVALID_PARAMS, f"That sign-in cannot work in the sandbox. {self._sign_in_remedy}"
            )
        elif method == "session/prompt":
            # Without a turn, nobody would report what this prompt changes.
            if session not in self.turns:
                raise RpcError(INVALID_REQUEST, "A prompt must be a request")
            self._add_briefing(session, params)
        elif method == "session/cancel":
            self._cancel(session)

        if method.startswith("session/") and params.get("cwd") is not None:
            message_filter.confine_folders(params, self._workspace.root, self._reporter)
        if "mcpServers" in params:
            message_filter.drop_mcp_servers(params, self._settings.pass_mcp_secrets, self._reporter)

    def _add_briefing(self, session: str, params: Json) -> None:
        """Tell the agent about the sandbox, once in each session."""
        if not self._settings.briefing or session in self._briefed_sessions:
            return
        blocks = objects(params, "prompt")
        # An agent would take the briefing for an argument of a slash command, so it waits.
        if blocks and str(blocks[0].get("text", "")).lstrip().startswith("/"):
            return
        self._briefed_sessions.add(session)
        text = notices.briefing(self._workspace.briefing(), self._network.allow)
        params["prompt"] = [*blocks, {"type": "text", "text": f"\n\n{text}"}]

    def _cancel(self, session: str) -> None:
        """ACP requires that a cancelled turn's permission requests be answered as cancelled."""
        if turn := self.turns.get(session):
            turn.cancelled = True
        for question, its_session in self._permission_requests.items():
            if its_session == session:
                question.cancel()

    async def _write(self, message: Json) -> None:
        # If the agent is gone, `run` ends too, and its caller reports the reason.
        with contextlib.suppress(ConnectionError):
            await self._agent.write(encode(message))

    # Messages from the agent.

    async def run(self) -> None:
        """Handle the agent's output until it ends. Raise AgentError if it breaks a limit."""
        try:
            async for message, size in messages(self._read):
                self._drop_sign_ins(message)
                if "method" not in message:
                    await self._on_response(message)
                elif "id" in message:
                    await self._on_request(message, size)
                else:
                    await self._on_notification(message)
        except RecursionError:
            raise AgentError(
                "message_too_complex", "A message held JSON nested too deeply."
            ) from None
        finally:
            for task in self._serving:
                task.cancel()
            for session in self._masker.sessions():
                await self.release_held_text(session)

    async def release_held_text(self, session: str) -> None:
        """Pass on the end of the session's text, which waited because it might begin a secret."""
        # The turn is ending anyway, so a last few characters over its limit need not fail it.
        with contextlib.suppress(AgentError, ConnectionError):
            for notification in self._masker.flush(session):
                await self._pass_update(session, notification)

    async def _read(self) -> bytes:
        data = await self._agent.read()
        # The agent may print a token straight after it has refreshed it. Whatever it stored before
        # it wrote this data is known to the redactor before we look at the data.
        if data:
            await self._sync_logins()
        return data

    def _drop_sign_ins(self, message: Json) -> None:
        dropped = message_filter.drop_auth_methods(message)
        if not dropped:
            return
        if not self._dropped_sign_ins:
            self._client.remark(
                f"Sign-ins that cannot work in a sandbox: {self._listed(dropped)}. "
                + self._sign_in_remedy
            )
        self._dropped_sign_ins = set(dropped)

    async def _on_response(self, response: Json) -> None:
        request = self._awaiting_agent.get(response["id"])
        if request is None:
            return
        if request.method == "initialize":
            had_result = "result" in response
            response, dropped = known_protocol.restrict_initialize_response(response)
            self._has_wrong_version = had_result and "result" not in response
            self._report_capabilities(dropped, "agent")
        elif request.method == "session/load" and request.session not in self.turns:
            # The response ends the replayed history, so all of that goes first. A turn's text is
            # released by the turn runner, because some agents go on after their response.
            await self.release_held_text(request.session)
        # An early draft of elicitation put its URLs in an error, where they would go unjudged.
        part(part(response, "error"), "data").pop("elicitations", None)
        response = self._masked(response)

        # The request may have been given up while the held text was on its way.
        if not self.give_up(response):
            return
        if request.caller is None:
            await self._client.deliver(response)
        elif not request.caller.done():
            request.caller.set_result(response)

    async def _on_notification(self, notification: Json) -> None:
        method = notification["method"]
        if method == "session/update":
            await self._on_update(notification)
        elif self._client.is_editor:
            # Sent without an id, these two requests would escape their checks.
            is_request = method in ("elicitation/create", "session/request_permission")
            if not is_request and known_protocol.may_reach_client(method, self._settings.replies):
                await self._client.deliver(self._masked(notification))
            elif not known_protocol.acts_on_host(method):
                self._report_unknown_method(method, sender="agent")

    async def _on_update(self, notification: Json) -> None:
        params = part(notification, "params")
        session, update = str(params.get("sessionId")), part(params, "update")
        if session in self.muted:
            return
        if self._client.is_editor and isinstance(update.get("content"), list):
            update["content"] = self._terminals.as_text(update["content"])
        await self._pass_update(session, self._masker.mask(notification))

    async def _pass_update(self, session: str, notification: Json) -> None:
        """Every front shows or stores the agent's text from here, where it is masked already."""
        if turn := self.turns.get(session):
            turn.record(part(notification.get("params"), "update"))
        if self._client.is_editor:
            await self._client.deliver(notification)

    async def _on_request(self, request: Json, size: int) -> None:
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
        fixed_replies = self._settings.replies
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
            if not (is_unsupported and method in fixed_replies):
                return response
        if method in fixed_replies:
            return success(request, fixed_replies[method])
        raise _method_not_found(method)

    async def _offer_to_editor(self, request: Json) -> Json:
        """Return the editor's response, or ours if the request may not reach the editor."""
        # What is judged must be what the editor gets, and masking could change a URL's host.
        request = self._masked(request)
        method = request["method"]
        # Sent with an id, an update would escape the masking of split secrets.
        is_update = method == "session/update"
        if is_update or not known_protocol.may_reach_client(method, self._settings.replies):
            self._report_unknown_method(method, sender="agent")
            return failure(request, _method_not_found(method))
        if method == "elicitation/create":
            denial = elicitation_denial(part(request, "params"), self._network)
            if denial:
                self._reporter.deny(denial)
                return success(request, DECLINED)
        return await self._ask_client(request)

    async def _ask_client(self, request: Json) -> Json:
        # The editor may still show a dialog with this id, perhaps from an earlier process. The
        # answer to that dialog must not answer the new request, so the new one gets another id.
        number = request["id"]
        if number in self._client.open_ids:
            number = secrets.token_hex(8)
        self._client.open_ids.add(number)
        response = self._awaiting_client[number] = asyncio.get_running_loop().create_future()
        try:
            await self._client.deliver({**request, "id": number})
            return {**await response, "id": request["id"]}
        finally:
            del self._awaiting_client[number]

    async def _clients_choice(self, request: Json) -> Json:
        return part(await self._ask_client(self._masked(request)), "result")

    async def _answer_permission(self, request: Json) -> Json:
        params = part(request, "params")
        session = str(params.get("sessionId"))
        turn = self.turns.get(session)
        if turn and turn.cancelled:
            return CANCELLED
        tool_call = turn.tool_call(part(params, "toolCall")) if turn else part(params, "toolCall")
        ask_client = (
            functools.partial(self._clients_choice, request) if self._client.is_editor else None
        )
        # The question is a task of its own, so that `_cancel` can end it and we can still answer.
        question = asyncio.ensure_future(
            answer_permission(
                params, tool_call, self._approver, self._reporter, self._client.ask, ask_client
            )
        )
        self._permission_requests[question] = session
        try:
            await asyncio.wait([question])
            return CANCELLED if question.cancelled() else question.result()
        finally:
            question.cancel()
            del self._permission_requests[question]

    # What the user sees.

    def _masked(self, message: Json) -> Json:
        """The message with known secrets masked. Its id stays, so that it can still be matched."""
        masked: Json = mask_json(message, self._reporter.redactor)
        if "id" in message:
            masked["id"] = message["id"]
        return masked

    def _report_unknown_method(self, method: str, *, sender: str) -> None:
        self._reporter.tell(
            f"The {sender}'s {self._listed([method])} was not passed on: the sandbox cannot guard "
            "that method. Only ACP version 1 and `_` extensions pass.",
            topic=f"the {sender}'s unknown methods",
        )

    def _report_capabilities(self, dropped: list[str], owner: str) -> None:
        """Real agents announce drafts at every start, so this goes to the log and not the chat."""
        # Our own client would not have used them anyway.
        if dropped and self._client.is_editor:
            message = (
                f"These capabilities of the {owner} were not passed on, because the sandbox cannot "
                f"guard them: {self._listed(dropped)}."
            )
            self._reporter.event("notice", message=message)
            self._client.remark(message)

    def _listed(self, names: list[str]) -> str:
        """Names that a peer chose, made fit for one line of ours."""
        masked = map(self._reporter.redactor.redact_known, names[:_MAX_NAMES])
        return escaping.line(", ".join(name[:_MAX_NAME] for name in masked))


def _method_not_found(method: str) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, "Method not found", {"method": method[:_MAX_NAME]})
