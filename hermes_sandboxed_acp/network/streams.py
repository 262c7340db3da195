"""Byte streams: a socket as a `Duplex`, and the functions that copy between two streams.

A stream of the channel is a `Duplex` too, so the rest of the package treats both ends alike. Every
write waits for its reader, so a fast sender cannot make the host buffer without bound (G5).
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from typing import Any, cast

from ..channel.wire import Duplex

READ_AHEAD = 512 << 10
# A closed socket gets this long to send what it still holds.
_LINGER_SECONDS = 10


class Failure(Exception):
    """A request that is malformed or cannot be served, and the HTTP status that says so."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Landing(threading.local):
    """Where a read from a socket lands. It is copied at once, so a thread's sockets share one."""

    def __init__(self) -> None:
        self.buffer = memoryview(bytearray(READ_AHEAD))


_landing = _Landing()


class SocketStream(asyncio.BufferedProtocol):
    """A TCP socket as a Duplex, which counts the bytes `sent` and `received`.

    Reading pauses while `read_ahead` bytes wait to be passed on. asyncio's StreamReader would take
    256 KiB at a time, whatever its limit.
    """

    def __init__(self, read_ahead: int = READ_AHEAD) -> None:
        self.sent = self.received = 0
        self.read_ahead = read_ahead
        self._chunks: list[bytes] = []
        self._buffered = 0
        self._at_end = False
        self._error: Exception | None = None
        self._readable, self._writable = asyncio.Event(), asyncio.Event()
        self._writable.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _landing.buffer[: self.read_ahead - self._buffered]

    def buffer_updated(self, nbytes: int) -> None:
        self._chunks.append(bytes(_landing.buffer[:nbytes]))
        self._buffered += nbytes
        self.received += nbytes
        self._readable.set()
        if self._buffered == self.read_ahead:
            self._transport.pause_reading()

    def eof_received(self) -> bool:
        self._at_end = True
        self._readable.set()
        return True  # This keeps the other direction open.

    def connection_lost(self, exc: Exception | None) -> None:
        # A reset after the peer's orderly end has cut nothing short, so it is no error.
        self._error = None if self._at_end else exc
        self.eof_received()
        self._writable.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    @property
    def idle(self) -> bool:
        """Whether it is open with nothing to read, and so can carry another request."""
        return not (self._chunks or self._at_end)

    async def read(self) -> bytes:
        while self.idle:
            self._readable.clear()
            await self._readable.wait()
        if self._error and not self._chunks:
            raise self._error
        data, self._chunks, self._buffered = b"".join(self._chunks), [], 0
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


class PrefixedStream:
    """A stream with bytes put back in front, which an earlier step read in order to check them."""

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


async def pump(
    source: Duplex, sink: Duplex, transform: Callable[[bytes], list[bytes]] | None = None
) -> None:
    """Copies one direction to its end, and passes the end on. `transform` may mask or hold data."""
    while data := await source.read():
        for piece in transform(data) if transform else [data]:
            await sink.write(piece)
    sink.write_eof()


async def both_ways(upload: Awaitable[None], download: Awaitable[None]) -> None:
    """Runs until both directions have ended or one has failed.

    A server that has stopped listening may still be answering, so that failure ends nothing.
    """
    up, down = asyncio.ensure_future(upload), asyncio.ensure_future(download)
    try:
        await asyncio.wait((up, down), return_when=asyncio.FIRST_EXCEPTION)
        if up.done() and not isinstance(up.exception(), ConnectionError):
            up.result()
        await down
    finally:
        await stop(up, down)


async def stop(*tasks: asyncio.Future[Any]) -> None:
    """Cancels tasks and waits until they have ended, whatever they raise."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
