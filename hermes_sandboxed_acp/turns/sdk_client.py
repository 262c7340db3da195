"""Our own ACP client: the official SDK's connection and types, wired to the guard.

The SDK wants a byte stream, so it gets one end of a socket pair. The guard is at the other end,
and the SDK never reads the agent's own output.
"""

import asyncio
import contextlib
import socket
from collections.abc import Sequence
from typing import Any

import acp
from acp import schema
from acp.connection import Connection
from acp.exceptions import RequestError

from ..acp.framing import AUTH_REQUIRED, MAX_LINE, encode, messages, part
from ..errors import AgentError
from ..records import Json
from .agent_process import AgentProcess
from .sessions import takes_http_mcp


def _wire(params: Any) -> Json:
    dumped: Json = params.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)
    return dumped


async def _no_requests(method: str, params: Any, is_notification: bool) -> None:
    """The guard serves the agent's requests and records its updates, so none arrives here."""


class SdkClient:
    """Results stay plain JSON: later SDKs drop fields that agents still send, such as `models`."""

    def __init__(self, agent: AgentProcess, http_mcp_servers: Sequence[Json] = ()) -> None:
        self._agent = agent
        self.http_mcp_servers = http_mcp_servers
        self.capabilities: Json = {}  # the agent's, once it has answered `initialize`

    async def connect(self) -> None:
        ours, guards = socket.socketpair()
        reader, self._writer = await asyncio.open_connection(sock=ours, limit=8 * MAX_LINE)
        self._from_sdk, self._to_sdk = await asyncio.open_connection(sock=guards)
        self._connection = Connection(_no_requests, self._writer, reader)
        self._pump = asyncio.create_task(self._pass_to_guard())

    async def deliver(self, message: Json) -> None:
        if "error" in message:
            # The SDK assumes these two fields, which a hostile agent can leave out.
            error = part(message, "error")
            message = {"id": message["id"], "error": {"code": 0, "message": "", **error}}
        self._to_sdk.write(encode({"jsonrpc": "2.0", **message}))

    async def initialize(self) -> None:
        about = schema.Implementation(name="acp-sandbox", version="1")
        request = schema.InitializeRequest(protocol_version=acp.PROTOCOL_VERSION, client_info=about)
        response = await self.request("initialize", _wire(request))
        self.capabilities = part(response, "agentCapabilities")

    async def new_session(self, cwd: str) -> Json:
        return await self.request("session/new", self._opening(cwd))

    @property
    def load_method(self) -> str | None:
        """How the agent takes up an earlier session. `session/resume` spares us the history."""
        if part(self.capabilities, "sessionCapabilities").get("resume") is not None:
            return "session/resume"
        return "session/load" if self.capabilities.get("loadSession") else None

    async def load_session(self, cwd: str, session: str) -> Json:
        assert self.load_method
        return await self.request(self.load_method, self._opening(cwd) | {"sessionId": session})

    async def prompt(self, session: str, text: str, images: Sequence[Json] = ()) -> Json:
        block = schema.TextContentBlock(type="text", text=text.encode(errors="replace").decode())
        params = _wire(schema.PromptRequest(session_id=session, prompt=[block]))
        params["prompt"] += images
        return await self.request("session/prompt", params)

    async def request(self, method: str, params: Json) -> Json:
        try:
            result = await self._agent.while_alive(self._connection.send_request(method, params))
        except RequestError as error:
            redact = self._agent.reporter.redactor.redact
            said = redact(f"{error} {error.data or ''}".strip())[:2000]
            if error.code == AUTH_REQUIRED and "auth" in said.lower():
                remedy = self._agent.sign_in_remedy
                raise AgentError(
                    "no_credentials", f"The agent is not signed in: {said}", remedy
                ) from None
            run = self._agent.reporter.run_id
            remedy = f"Any hosts that the sandbox refused are in `acp-sandbox log {run}`."
            raise AgentError(
                "agent_error", f"The agent answered {method} with an error: {said}", remedy
            ) from None
        return result if isinstance(result, dict) else {}

    async def close(self) -> None:
        self._pump.cancel()
        with contextlib.suppress(ConnectionError):
            await self._connection.close()
        self._writer.close()
        self._to_sdk.close()

    def _opening(self, cwd: str) -> Json:
        """The parameters that every request to open a session has."""
        servers = list(self.http_mcp_servers) if takes_http_mcp(self.capabilities) else []
        return _wire(schema.NewSessionRequest(cwd=cwd, mcp_servers=[])) | {"mcpServers": servers}

    async def _pass_to_guard(self) -> None:
        async for message, _ in messages(lambda: self._from_sdk.read(1 << 20)):
            # Later SDKs follow an abandoned request with a notification that agents do not know.
            if "id" in message:
                await self._agent.guard.send(message)
