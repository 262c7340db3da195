"""A container's attached stdio, with bounded buffers in both directions.

What we write reaches the container's stdin as it is. Its stdout and stderr come back interleaved,
in Docker's frames: an 8-byte header that names the stream and a length, and then that many bytes.
A container can write without end, so we stop reading when a megabyte of stdout is waiting, and
keep only the last of stderr, which serves to explain a failed start.
"""

import asyncio
import struct
from typing import cast

FRAME = struct.Struct("!BxxxI")  # stream, length
STDOUT, STDERR = 1, 2

_HIGH_WATER = 1 << 20
_STDERR_TAIL = 4096


class FramedWire(asyncio.Protocol):
    """Implements `Wire` on a socket that carries Docker's frames."""

    def __init__(self) -> None:
        self._transport: asyncio.Transport | None = None
        self._stdout: list[memoryview] = []
        self._partial_header = b""
        # These are the stream of the frame being read, and how many of its bytes are to come.
        self._stream = self._left = 0
        self._buffered = 0
        self._stderr = b""
        self._ended = False
        self._readable, self._writable = asyncio.Event(), asyncio.Event()
        self._writable.set()

    async def read(self) -> bytes:
        """All of the stdout that is waiting. It is empty only at the end of the stream."""
        while not self._stdout and not self._ended:
            self._readable.clear()
            await self._readable.wait()
        data = b"".join(self._stdout)
        if self._buffered >= _HIGH_WATER and self._transport:
            self._transport.resume_reading()
        self._stdout.clear()
        self._buffered = 0
        return data

    def write(self, data: bytes) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(data)

    async def drain(self) -> None:
        await self._writable.wait()

    def stderr_tail(self) -> str:
        return self._stderr.decode(errors="replace")

    def hang_up(self) -> None:
        if self._transport:
            self._transport.abort()

    def data_received(self, data: bytes) -> None:
        """A frame, and even its header, may be split anywhere between two calls."""
        view, self._partial_header = memoryview(self._partial_header + data), b""
        while view:
            if self._left:
                piece, view = view[: self._left], view[self._left :]
                self._left -= len(piece)
                if self._stream == STDOUT:
                    self._stdout.append(piece)
                else:
                    self._stderr = (self._stderr + piece[-_STDERR_TAIL:])[-_STDERR_TAIL:]
            elif len(view) >= FRAME.size:
                (self._stream, self._left), view = FRAME.unpack_from(view), view[FRAME.size :]
            else:
                self._partial_header = bytes(view)
                break
        if self._stdout:
            # All of `data` counts, because a view of one piece keeps the whole in memory.
            self._buffered += len(data)
            self._readable.set()
            if self._buffered >= _HIGH_WATER and self._transport:
                self._transport.pause_reading()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_HIGH_WATER)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport, self._ended = None, True
        self._readable.set()
        self._writable.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()
