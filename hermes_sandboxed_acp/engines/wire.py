"""A container's attached stdio, with bounded buffers in both directions."""

import asyncio
import struct
from typing import cast

FRAME = struct.Struct("!BxxxI")  # stream, length
STDOUT, STDERR = 1, 2

_HIGH_WATER = 1 << 20
_STDERR_TAIL = 4096


class FramedWire(asyncio.Protocol):
    """Input is raw. Output comes in Docker's frames."""

    def __init__(self) -> None:
        self._transport: asyncio.Transport | None = None
        self._stdout: list[memoryview] = []
        self._partial_header = b""
        self._stream = self._left = 0
        self._buffered = 0
        self._stderr = b""
        self._ended = False
        self._readable, self._writable = asyncio.Event(), asyncio.Event()
        self._writable.set()

    async def read(self) -> bytes:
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
            self._buffered += len(data)  # all of it: a piece keeps the whole alive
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
