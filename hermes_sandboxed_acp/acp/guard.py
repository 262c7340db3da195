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

This module routes, and masks what the agent says. `client_filter` does the left column, and
`agent_requests` serves the requests in the right one.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..approvals.approver import Approver
from ..channel.host import Channel
from ..channel.wire import Duplex
from ..config.network import Network
from ..config.schema import AcpSettings
from ..errors import AgentError
from ..files.view import View
from ..records import Json
from ..report.reporter import Reporter
from . import known_protocol
from .agent_requests import AgentRequests
from .client_filter import ClientFilter
from .client_side import ClientCallbacks, ClientSide
from .files import Files
from .framing import RpcError, encode, failure, messages, part
from .output_masking import UpdateMasker
from .terminals import Terminals
from .turn_recorder import TurnRecorder

__all__ = ["ClientCallbacks", "Guard"]


@dataclass
class _ClientRequest:
    """A request of the client that the agent has not answered yet."""

    method: str
    session: str
    cwd: str | None  # of a request that opens a session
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
        view: View,
        env: Mapping[str, str],
        approver: Approver,
        reporter: Reporter,
    ) -> None:
        self._agent = agent
        self._client = ClientSide(client, reporter)
        self._settings = settings
        self._sync_logins = sync_logins

        # The turn under way in each session. The turn runner adds and removes them.
        self.turns: dict[str, TurnRecorder] = {}
        # The sessions that are being loaded again, whose history the client has seen already.
        self.muted: set[str] = set()

        # Each session's `cwd`. In a repository, an editor may open sessions in several packages.
        self._session_folders: dict[str, str] = {}
        self._start = str(view.start)

        self._masker = UpdateMasker(reporter.redactor)
        # The client's open requests, by their ids.
        self._awaiting_agent: dict[Any, _ClientRequest] = {}

        self._client_filter = ClientFilter(
            self._client,
            self.turns,
            settings=settings,
            network=network,
            sign_in_remedy=sign_in_remedy,
            view=view,
            reporter=reporter,
        )
        files = Files(
            channel, view, reporter, missing_reads_empty=settings.missing_files_read_empty
        )
        self._terminals = Terminals(channel, env, self._folder_of, reporter, self.turns)
        self._agent_requests = AgentRequests(
            self._write,
            self._client,
            self.turns,
            folder_of=self._folder_of,
            files=files,
            terminals=self._terminals,
            fixed_replies=settings.replies,
            network=network,
            approver=approver,
            reporter=reporter,
        )

    # Messages from the client.

    async def send(self, message: Json) -> None:
        """Pass on a client's message. Its response is delivered in order with the notifications."""
        if "method" not in message:
            self._client.take_response(message)
            return
        try:
            self._admit(message)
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
            self._admit(request)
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

    def _admit(self, message: Json) -> None:
        """Filter a client's message in place, and act on a cancellation. Raises RpcError."""
        self._client_filter.apply(message)
        if message["method"] == "session/cancel":
            self._agent_requests.cancel_turn(str(part(message, "params").get("sessionId")))

    def _expect_response(self, request: Json, caller: asyncio.Future[Json] | None) -> None:
        method, params = request["method"], part(request, "params")
        cwd = params.get("cwd") if method in known_protocol.OPENS_SESSION else None
        session = str(params.get("sessionId"))
        self._awaiting_agent[request["id"]] = _ClientRequest(method, session, cwd, caller)

    def _folder_of(self, params: Json) -> str:
        """The folder to which the paths in an agent's request are relative."""
        return self._session_folders.get(str(params.get("sessionId")), self._start)

    async def _write(self, message: Json) -> None:
        # If the agent is gone, `run` ends too, and its caller reports the reason.
        with contextlib.suppress(ConnectionError):
            await self._agent.write(encode(message))

    # Messages from the agent.

    async def run(self) -> None:
        """Handle the agent's output until it ends. Raise AgentError if it breaks a limit."""
        try:
            async for message, size in messages(self._read):
                self._client_filter.drop_sign_ins(message)
                if "method" not in message:
                    await self._on_response(message)
                elif "id" in message:
                    await self._agent_requests.start(message, size)
                else:
                    await self._on_notification(message)
        except RecursionError:
            raise AgentError(
                "message_too_complex", "A message held JSON nested too deeply."
            ) from None
        finally:
            self._agent_requests.close()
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

    async def _on_response(self, response: Json) -> None:
        request = self._awaiting_agent.get(response["id"])
        if request is None:
            return
        if request.cwd and "result" in response:
            # Only a new or forked session has its id in the result.
            session = part(response, "result").get("sessionId", request.session)
            self._session_folders[str(session)] = request.cwd
        if request.method == "initialize":
            response = self._client_filter.restrict_initialize_response(response)
        elif request.method == "session/load" and request.session not in self.turns:
            # The response ends the replayed history, so all of that goes first. A turn's text is
            # released by the turn runner, because some agents go on after their response.
            await self.release_held_text(request.session)
        # An early draft of elicitation put its URLs in an error, where they would go unjudged.
        part(part(response, "error"), "data").pop("elicitations", None)
        response = self._client.masked(response)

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
                await self._client.deliver(self._client.masked(notification))
            elif not known_protocol.acts_on_host(method):
                self._client.report_unknown_method(method, sender="agent")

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
