"""The host's end of one stream, and of one process.

Flow control is by credit, as in HTTP/2. A sender may have one window of bytes unacknowledged, and
the receiver returns credit as it consumes them. So a stream that nobody reads stalls only its own
sender, and holds at most one window of the host's memory.
"""

import asyncio
import contextlib
import signal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ..guest.supervisor.protocol import MAX_PAYLOAD, NUMBER, PAIR, WINDOW_IN, WINDOW_OUT, Kind
from .frames import FrameError
from .wire import Duplex

Send = Callable[[Kind, int, bytes | memoryview], None]

_CONNECTION_PIECE = 64 << 10


class Stream:
    """A `Duplex`. The `receive` methods and `hang_up` are for the `Channel` that owns it."""

    def __init__(
        self,
        number: int,
        send: Send,
        drain: Callable[[], Awaitable[None]],
        forget: Callable[[], object],
    ):
        self.number = number
        self._send, self._drain, self._forget = send, drain, forget
        self._received = bytearray()
        self._unacknowledged = 0  # We have read this much and not yet returned its credit.
        self._credit = WINDOW_IN  # We may send this much more.
        self._readable, self._writable = asyncio.Event(), asyncio.Event()
        self._writing = asyncio.Lock()
        self._at_end = self._sent_eof = self._broken = False

    async def read(self) -> bytes:
        while not self._received and not self._at_end:
            self._readable.clear()
            await self._readable.wait()
        # A stalled connection keeps what it has read besides its window, and there may be hundreds.
        is_connection = self.number % 2
        size = _CONNECTION_PIECE if is_connection else WINDOW_OUT
        data = bytes(memoryview(self._received)[:size])
        del self._received[:size]
        self._unacknowledged += len(data)
        # Credit goes back in batches, so that a small message does not cost a frame of its own.
        if self._unacknowledged >= WINDOW_OUT // 4 and not self._at_end:
            self._send(Kind.CREDIT, self.number, NUMBER.pack(self._unacknowledged))
            self._unacknowledged = 0
        return data

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        # The lock keeps two writers' messages from interleaving while one waits for credit.
        async with self._writing:
            while rest:
                while not self._credit and not self._broken:
                    self._writable.clear()
                    await self._writable.wait()
                if self._broken or self._sent_eof:
                    raise ConnectionResetError("the stream is closed")
                size = min(len(rest), self._credit, MAX_PAYLOAD)
                self._credit -= size
                self._send(Kind.DATA, self.number, rest[:size])
                rest = rest[size:]
                await self._drain()

    def write_eof(self) -> None:
        if not (self._sent_eof or self._broken):
            self._sent_eof = True
            self._send(Kind.EOF, self.number, b"")

    def close(self) -> None:
        if not self._broken:
            self._send(Kind.CLOSE, self.number, b"")
            self.hang_up()

    def hang_up(self) -> None:
        """The far end is gone. What it sent before can still be read."""
        self._at_end = self._broken = True
        self._readable.set()
        self._writable.set()
        self._forget()

    def receive(self, data: bytes) -> None:
        """The window is enforced here, because the container cannot be trusted to keep to it."""
        if self._at_end or len(self._received) + self._unacknowledged + len(data) > WINDOW_OUT:
            raise FrameError("data beyond the stream's window")
        self._received += data
        self._readable.set()

    def receive_eof(self) -> None:
        self._at_end = True
        self._readable.set()

    def receive_credit(self, amount: int) -> None:
        self._credit += amount
        if self._credit > WINDOW_IN:
            raise FrameError("credit for data that was never sent")
        self._writable.set()


@dataclass(frozen=True)
class Exit:
    status: int  # As in a shell, death by signal N gives 128 + N.
    out_of_memory: bool = False


class Process:
    """A process in the container. `stdio` is its stdin and its stdout."""

    def __init__(self, stdio: Stream, stderr: Stream, send: Send) -> None:
        self.stdio, self.stderr = stdio, stderr
        self._send = send
        self.outcome: Exit | Exception | None = None
        self._ended = asyncio.Event()

    def end(self, outcome: Exit | Exception) -> None:
        self.outcome = outcome
        self._ended.set()

    async def wait(self) -> Exit:
        """Raises AgentError if the container went first."""
        await self._ended.wait()
        if isinstance(self.outcome, Exception):
            raise self.outcome
        assert self.outcome
        return self.outcome

    def signal(self, number: int) -> None:
        """Signal its whole process group."""
        if self.outcome is None:
            self._send(Kind.SIGNAL, self.stdio.number, NUMBER.pack(number))

    def resize(self, rows: int, columns: int) -> None:
        self._send(Kind.RESIZE, self.stdio.number, PAIR.pack(rows, columns))

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        self.stdio.close()
        self.stderr.close()


class Tail:
    """Keeps the last bytes of one or more streams. `cut` says that earlier ones were dropped."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.data = bytearray()
        self.cut = False

    async def follow(self, stream: Duplex) -> None:
        while data := await stream.read():
            self.data += data
            if len(self.data) > self._limit:
                del self.data[: len(self.data) - self._limit]
                self.cut = True

    def text(self) -> str:
        return self.data.decode(errors="replace")


async def feed(stream: Duplex, data: bytes) -> None:
    """Give a process its whole input. If it exits early, its exit status says why."""
    with contextlib.suppress(ConnectionError):
        await stream.write(data)
    stream.write_eof()
