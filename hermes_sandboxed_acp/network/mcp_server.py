"""An MCP server that the host offers inside one sandbox: tools only, over plain HTTP.

It has no socket on the host. Its connections come through the sandbox's own channel, so nothing
else can reach it, and it needs no token. Every request is the agent's, and so is bounded.

Each POST gets one JSON response, which MCP's "streamable HTTP" allows. A call's response is held
back until the tool has run. If the agent hangs up or cancels first, so is the call.
"""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus

import h11

from ..channel.wire import Duplex
from ..policy.bounded_json import parse_json
from ..records import Json
from .http1 import HttpPeer, error_response, invalid_request
from .streams import Failure, stop

MAX_CONNECTIONS = 32
MAX_REQUEST = 2 << 20

# The newest comes first. Listing and calling tools is the same in all of them.
_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26")
_METHOD_NOT_FOUND, _INVALID_PARAMS = -32601, -32602
_REQUEST_SECONDS = 30


@dataclass(frozen=True)
class ToolResult:
    text: str
    is_error: bool = False


class McpServer:
    """`tools` gives MCP's description of each tool, and `call` runs one by name."""

    def __init__(
        self,
        name: str,
        tools: Callable[[], Sequence[Json]],
        call: Callable[[str, Json], Awaitable[ToolResult]],
    ) -> None:
        self._name, self._tools, self._call = name, tools, call
        self._connections = 0
        # The calls under way, each with its request's id, by which the agent can cancel it.
        self._calls: dict[asyncio.Future[ToolResult], object] = {}

    async def serve(self, stream: Duplex) -> None:
        """Answers one request, and closes. An idle connection would use up one of the few."""
        self._connections += 1
        try:
            with contextlib.closing(stream), contextlib.suppress(OSError):
                try:
                    await self._exchange(HttpPeer(h11.SERVER, stream))
                except Failure as failure:
                    status = HTTPStatus(failure.status)
                    await stream.write(error_response(status, f"acp-sandbox: {failure}"))
        finally:
            self._connections -= 1

    async def _exchange(self, client: HttpPeer) -> None:
        if self._connections > MAX_CONNECTIONS:
            raise Failure(503, f"{MAX_CONNECTIONS} requests are open already.")
        async with asyncio.timeout(_REQUEST_SECONDS):
            message = await _read_message(client)
        response = await self._respond(message, client.stream)
        body = json.dumps({"jsonrpc": "2.0", **response}).encode() if response else b""
        headers = [
            ("Content-Type", "application/json"),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
        ]
        await client.send(h11.Response(status_code=200 if body else 202, headers=headers))
        await client.send(h11.Data(body))
        await client.send(h11.EndOfMessage())

    async def _respond(self, message: Json, stream: Duplex) -> Json | None:
        """None for a notification."""
        params = message["params"] if isinstance(message.get("params"), dict) else {}
        if "id" not in message:
            if message.get("method") == "notifications/cancelled":
                for call, request_id in self._calls.items():
                    if request_id == params.get("requestId"):
                        call.cancel()
            return None

        result: Json
        match message.get("method"):
            case "initialize":
                wanted = params.get("protocolVersion")
                result = {
                    "protocolVersion": wanted if wanted in _VERSIONS else _VERSIONS[0],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": self._name, "version": "1"},
                }
            case "ping":
                result = {}
            case "tools/list":
                result = {"tools": list(self._tools())}
            case "tools/call":
                name, arguments = params.get("name"), params.get("arguments") or {}
                if not (isinstance(name, str) and isinstance(arguments, dict)):
                    return _error(message, _INVALID_PARAMS, "A call needs a name and an object.")
                outcome = await self._run(message["id"], name, arguments, stream)
                content = [{"type": "text", "text": outcome.text}]
                result = {"content": content, "isError": outcome.is_error}
            case _:
                return _error(message, _METHOD_NOT_FOUND, "This server has only tools.")
        return {"id": message["id"], "result": result}

    async def _run(
        self, request_id: object, name: str, arguments: Json, stream: Duplex
    ) -> ToolResult:
        call = asyncio.ensure_future(self._call(name, arguments))
        hang_up = asyncio.create_task(_until_closed(stream))
        self._calls[call] = request_id
        try:
            await asyncio.wait([call, hang_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._calls[call]
            call.cancel()
            await stop(hang_up)
        if call.done() and not call.cancelled():
            return call.result()
        return ToolResult("The call was cancelled.", is_error=True)


async def _read_message(client: HttpPeer) -> Json:
    """Raises Failure."""
    body = bytearray()
    try:
        request = await client.receive()
        if not isinstance(request, h11.Request):
            raise ConnectionResetError("the connection ended before a request")
        # A GET asks for a stream of the server's own messages, and we have none.
        if request.method != b"POST":
            raise Failure(405, "This MCP server takes only POST.")
        while isinstance(event := await client.receive(), h11.Data):
            body += event.data
            if len(body) > MAX_REQUEST:
                raise Failure(413, f"The request is larger than {MAX_REQUEST >> 20} MiB.")
        message = parse_json(bytes(body))
    except h11.RemoteProtocolError as error:
        raise invalid_request(error.error_status_hint) from None
    except ValueError:
        message = None
    if not isinstance(message, dict):
        raise Failure(400, "The request is not one JSON-RPC message.")
    return message


async def _until_closed(stream: Duplex) -> None:
    with contextlib.suppress(OSError):
        while await stream.read():
            pass


def _error(request: Json, code: int, text: str) -> Json:
    return {"id": request["id"], "error": {"code": code, "message": text}}
