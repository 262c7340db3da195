"""Sockets as the Duplex that the channel's streams are, and ways to join two of them."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, cast

from ..channel.wire import Duplex

MAX_HEAD = 64 << 10

_READ_AHEAD = 256 << 10
_LINGER_SECONDS = 10


class Failure(Exception):
    """A request that policy permits but that cannot be served."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class SocketStream(asyncio.Protocol):
    """Hands on the socket's own chunks; asyncio's StreamReader would copy each of them twice."""

    def __init__(self) -> None:
        self.sent = self.received = 0
        self._chunks: list[bytes] = []
        self._waiting = 0
        self._at_end = False
        self._error: Exception | None = None
        self._readable, self._writable = asyncio.Event(), asyncio.Event()
        self._writable.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._chunks.append(data)
        self._waiting += len(data)
        self.received += len(data)
        self._readable.set()
        if self._waiting > _READ_AHEAD:
            self._transport.pause_reading()

    def eof_received(self) -> bool:
        self._at_end = True
        self._readable.set()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._error = None if self._at_end else exc
        self.eof_received()
        self._writable.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    @property
    def quiet(self) -> bool:
        """Open, with nothing to read: fit for another request."""
        return not (self._chunks or self._at_end)

    async def read(self) -> bytes:
        while self.quiet:
            self._readable.clear()
            await self._readable.wait()
        if self._error and not self._chunks:
            raise self._error
        data, self._chunks, self._waiting = b"".join(self._chunks), [], 0
        self._transport.resume_reading()
        return data

    async def write(self, data: bytes) -> None:
        if self._transport.is_closing():
            raise ConnectionResetError("the connection is closed")
        self._transport.write(data)
        self.sent += len(data)
        await self._writable.wait()

    def write_eof(self) -> None:
        self._transport.write_eof()

    def close(self) -> None:
        self._transport.close()
        if self._transport.get_write_buffer_size():
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._transport.abort)


class Replayed:
    """A stream whose first bytes were already read."""

    def __init__(self, first: bytes, stream: Duplex) -> None:
        self._first, self._stream = first, stream

    async def read(self) -> bytes:
        first, self._first = self._first, b""
        return first or await self._stream.read()

    async def write(self, data: bytes) -> None:
        await self._stream.write(data)

    def write_eof(self) -> None:
        self._stream.write_eof()

    def close(self) -> None:
        self._stream.close()


async def read_head(stream: Duplex) -> tuple[bytes, bytes]:
    """An HTTP head, and what followed it."""
    received = bytearray()
    while len(received) <= MAX_HEAD:
        if not (data := await stream.read()):
            raise ConnectionResetError("the connection ended within an HTTP head")
        start = max(0, len(received) - 2)
        received += data
        ends = [
            at + len(blank)
            for blank in (b"\n\r\n", b"\n\n")
            if (at := received.find(blank, start, MAX_HEAD)) >= 0
        ]
        if ends:
            return bytes(received[: min(ends)]), bytes(received[min(ends) :])
    raise Failure(431, f"The HTTP head is longer than {MAX_HEAD} bytes.")


async def pump(
    source: Duplex, sink: Duplex, change: Callable[[bytes], list[bytes]] | None = None
) -> None:
    while data := await source.read():
        for piece in change(data) if change else [data]:
            await sink.write(piece)
    sink.write_eof()


async def both_ways(upward: Coroutine[Any, Any, None], downward: Coroutine[Any, Any, None]) -> None:
    """Until both directions have ended or one has failed. A server that stops listening may still be answering."""
    up, down = asyncio.create_task(upward), asyncio.create_task(downward)
    try:
        await asyncio.wait((up, down), return_when=asyncio.FIRST_EXCEPTION)
        if up.done() and not isinstance(up.exception(), ConnectionError):
            up.result()
        await down
    finally:
        await stop(up, down)


async def stop(*tasks: asyncio.Task[Any]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
