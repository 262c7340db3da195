"""The MCP server's side of the protocol, with a client that may be hostile."""

import asyncio
import json
import socket

import pytest

from hermes_sandboxed_acp.network import mcp_server
from hermes_sandboxed_acp.network.mcp_server import McpServer, ToolResult
from hermes_sandboxed_acp.network.streams import SocketStream


def post(message):
    body = message if isinstance(message, bytes) else json.dumps(message).encode()
    return b"POST /mcp HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


def call(name, **fields):
    return post({"id": 7, "method": "tools/call", "params": {"name": name, **fields}})


class Served:
    def __init__(self):
        self.server = McpServer("test", lambda: [{"name": "echo"}], self._call)
        self.waiting, self.cancelled, self._tasks = asyncio.Event(), asyncio.Event(), []

    async def _call(self, name, arguments):
        if name == "echo":
            return ToolResult(json.dumps(arguments))
        self.waiting.set()
        try:
            await asyncio.Future()
        finally:
            self.cancelled.set()

    async def send(self, request):
        ours, theirs = socket.socketpair()
        _, stream = await asyncio.get_running_loop().create_connection(SocketStream, sock=theirs)
        self._tasks.append(asyncio.create_task(self.server.serve(stream)))
        reader, writer = await asyncio.open_connection(sock=ours)
        writer.write(request)
        return reader, writer

    async def ask(self, request):
        reader, _writer = await self.send(request)
        return await response_on(reader)


async def response_on(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    length = int(head.partition(b"Content-Length: ")[2].split()[0])
    return int(head.split()[1]), await reader.readexactly(length)


def answer_to(request):
    async def ask():
        return await Served().ask(request)

    return asyncio.run(ask())


@pytest.mark.parametrize(
    ("request_", "status", "text"),
    [
        (post({"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-03-26"}}),
         200, b'"protocolVersion": "2025-03-26"'),
        (post({"id": 1, "method": "initialize", "params": {"protocolVersion": []}}),
         200, b'"protocolVersion": "2025-11-25"'),
        (post({"id": 1, "method": "tools/list"}), 200, b'{"tools": [{"name": "echo"}]}'),
        (call("echo", arguments={"a": 1}), 200, b'"text": "{\\"a\\": 1}"'),
        (post({"method": "notifications/initialized"}), 202, b""),
        (post({"id": 1, "method": "resources/list"}), 200, b"-32601"),
        (call(["echo"]), 200, b"-32602"),
        (call("echo", arguments="x"), 200, b"-32602"),
        (post([{"id": 1, "method": "ping"}]), 400, b"not one JSON-RPC message"),
        (post(b'{"id": NaN, "method": "ping"}'), 400, b"not one JSON-RPC message"),
        (post(b"[" * 50_000), 400, b"not one JSON-RPC message"),
        (b"GET /mcp HTTP/1.1\r\nHost: a\r\n\r\n", 405, b"only POST"),
        (b"\x16\x03\x01 nonsense\r\n\r\n", 400, b"not valid HTTP"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)  # fmt: skip
def test_each_request_gets_its_answer(request_, status, text):
    answered, body = answer_to(request_)
    assert answered == status and text in body


def test_requests_are_bounded_in_size_and_number(monkeypatch):
    monkeypatch.setattr(mcp_server, "MAX_REQUEST", 1000)
    assert answer_to(call("echo", arguments={"a": "x" * 900}))[0] == 200
    assert answer_to(call("echo", arguments={"a": "x" * 1000}))[0] == 413

    async def crowd():
        served = Served()
        idle = [await served.send(b"") for _ in range(mcp_server.MAX_CONNECTIONS)]
        return len(idle), (await served.ask(b""))[0]

    assert asyncio.run(crowd()) == (32, 503)


@pytest.mark.parametrize("how", ["hangs up", "cancels"])
def test_a_call_ends_when_the_agent_stops_waiting(how):
    async def give_up():
        served = Served()
        reader, writer = await served.send(call("slow"))
        await served.waiting.wait()
        await served.ask(post({"method": "notifications/cancelled", "params": {"requestId": 8}}))
        assert not served.cancelled.is_set()
        if how == "hangs up":
            writer.close()
        else:
            cancel = {"method": "notifications/cancelled", "params": {"requestId": 7}}
            await served.ask(post(cancel))
            assert b'"isError": true' in (await response_on(reader))[1]
        await served.cancelled.wait()

    asyncio.run(give_up())
