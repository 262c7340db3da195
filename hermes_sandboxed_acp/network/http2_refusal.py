"""Tells a client that speaks only HTTP/2 why it is refused, in HTTP/2 (RFC 9113).

A closed connection would look like a network fault, and be retried. Of the client's frames only
the headers are read, to learn when it has asked. Nothing is forwarded.
"""

import asyncio
import string
from urllib.parse import quote

from ..channel.wire import Duplex

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

_DATA, _HEADERS, _SETTINGS, _GOAWAY = 0, 1, 4, 7
_END_STREAM = _ACKNOWLEDGE = 1
_END_HEADERS = 4
_NO_ERROR, _GRPC_PERMISSION_DENIED = 0, "7"
# A frame starts with its length (3 bytes), its type (1), its flags (1) and its stream (4).
_FRAME_HEADER = 9
_MAX_READ, _WAIT_SECONDS = 64 << 10, 10
_LEFT_UNESCAPED = " " + string.punctuation.replace("%", "")


async def refuse_in_http2(client: Duplex, text: str) -> None:
    """Answers the first request with a 403. `client` is yet to be read from its preface on."""
    await client.write(_frame(_SETTINGS, 0, 0))
    async with asyncio.timeout(_WAIT_SECONDS):
        stream = await _first_request(client)
    head = {":status": "403", "content-type": "text/plain; charset=utf-8"}
    # gRPC shows only these, which it wants in the head and again at the end. Others show the body.
    trailers = {
        "grpc-status": _GRPC_PERMISSION_DENIED,
        "grpc-message": quote(text, _LEFT_UNESCAPED),
    }
    await client.write(
        _frame(_HEADERS, _END_HEADERS, stream, _fields(head | trailers))
        + _frame(_DATA, 0, stream, f"{text}\n".encode())
        + _frame(_HEADERS, _END_HEADERS | _END_STREAM, stream, _fields(trailers))
        + _frame(_GOAWAY, 0, 0, stream.to_bytes(4) + _NO_ERROR.to_bytes(4))
    )


async def _first_request(client: Duplex) -> int:
    """The number of its stream. A client may wait for its settings to be acknowledged first."""
    received, position = bytearray(), len(PREFACE)
    while len(received) < _MAX_READ and (data := await client.read()):
        received += data
        while len(header := received[position : position + _FRAME_HEADER]) == _FRAME_HEADER:
            if header[3] == _HEADERS:
                return int.from_bytes(header[5:])
            if position == len(PREFACE):
                await client.write(_frame(_SETTINGS, _ACKNOWLEDGE, 0))
            position += _FRAME_HEADER + int.from_bytes(header[:3])
    raise ConnectionResetError("the client sent no HTTP/2 request")


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def _fields(fields: dict[str, str]) -> bytes:
    """In HPACK, a zero byte announces a name and a value that are spelt out (RFC 7541)."""
    return b"".join(b"\0" + _string(name) + _string(value) for name, value in fields.items())


def _string(text: str) -> bytes:
    """ASCII text after its length. From 127 on, the rest of that follows in groups of 7 bits."""
    if len(text) < 127:
        return bytes([len(text)]) + text.encode()
    length, rest = [127], len(text) - 127
    while rest >= 128:
        length.append(rest % 128 + 128)
        rest //= 128
    return bytes([*length, rest]) + text.encode()
