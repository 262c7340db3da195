"""What the engines' attached streams have in common: bounded buffers in both directions."""

import asyncio
from typing import cast

_HIGH_WATER = 1 << 20
_STDERR_TAIL = 4096


class BufferedWire(asyncio.Protocol):
    """A subclass takes the engine's framing off in `data_received`, and hands on what was inside."""

    def __init__(self) -> None:
        self._transport: asyncio.Transport | None = None
        self._stdout: list[bytes | memoryview] = []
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

    def _stdout_received(self, data: bytes | memoryview) -> None:
        if not data:
            return
        self._stdout.append(data)
        self._buffered += len(data) + 256  # a flood of tiny pieces costs more than its bytes
        self._readable.set()
        if self._buffered >= _HIGH_WATER and self._transport:
            self._transport.pause_reading()

    def _stderr_received(self, data: bytes | memoryview) -> None:
        self._stderr = (self._stderr + data[-_STDERR_TAIL:])[-_STDERR_TAIL:]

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
