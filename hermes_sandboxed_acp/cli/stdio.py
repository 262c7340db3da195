"""Our own stdio, for use on the event loop.

The descriptors stay blocking, because the shell that started us shares them. A write that could
block therefore goes to a thread.
"""

import asyncio
import contextlib
import os
import select
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future, ThreadPoolExecutor

from .status_line import make_way


def _stdin_is_readable() -> bool:
    return bool(select.select([0], [], [], 0)[0])


async def _until_readable(wake: asyncio.Event) -> None:
    """Return once stdin can be read, or someone else sets `wake`."""
    if not _stdin_is_readable():
        loop = asyncio.get_running_loop()
        loop.add_reader(0, wake.set)
        try:
            await wake.wait()
        finally:
            loop.remove_reader(0)


async def read_stdin() -> bytes:
    await _until_readable(asyncio.Event())
    return os.read(0, 1 << 18)


class SharedStdin:
    """Stdin for a command, which must not get what the user types in answer to us."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._wake = asyncio.Event()
        self._borrowers = 0

    async def read(self) -> bytes:
        while True:
            async with self._turn:
                if not self._borrowers:
                    self._wake.clear()
                    await _until_readable(self._wake)
                if not self._borrowers and _stdin_is_readable():
                    return await read_stdin()

    @contextlib.asynccontextmanager
    async def borrowed(self) -> AsyncIterator[None]:
        """Meanwhile `read` waits, and takes nothing."""
        self._borrowers += 1
        self._wake.set()
        try:
            async with self._turn:
                yield
        finally:
            self._borrowers -= 1


class Output:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._thread = ThreadPoolExecutor(1)
        self._last: Future[None] | None = None

    async def write(self, data: bytes) -> None:
        """Waits for a slow reader without stopping the loop, which has a heartbeat to keep."""
        idle = self._last is None or self._last.done()
        if (
            idle
            and len(data) <= select.PIPE_BUF
            and select.select([], [self._descriptor], [], 0)[1]
        ):
            _write_all(self._descriptor, data)
        else:
            # One thread keeps the order, also when a caller is cancelled in mid-write.
            self._last = self._thread.submit(_write_all, self._descriptor, data)
            await asyncio.shield(asyncio.wrap_future(self._last))


class Console:
    """Stdout and stderr in order, for callers that cannot wait. They bound what they write."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._queued: list[tuple[int, bytearray]] = []
        self._lock = threading.Lock()

    def write(self, descriptor: int, text: str) -> None:
        with self._lock:
            if not self._queued:
                self._thread.submit(self._drain)
            if not self._queued or self._queued[-1][0] != descriptor:
                self._queued.append((descriptor, bytearray()))
            self._queued[-1][1].extend(text.encode(errors="replace"))

    async def flush(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._drain))

    def _drain(self) -> None:
        with self._lock:
            queued, self._queued = self._queued, []
        for descriptor, data in queued:
            if os.isatty(descriptor):
                make_way()
            with contextlib.suppress(BrokenPipeError):  # the turn goes on without its reader
                _write_all(descriptor, data)


def _write_all(descriptor: int, data: bytes | bytearray) -> None:
    rest = memoryview(data)
    while rest:
        select.select([], [descriptor], [])  # a parent may have left it non-blocking
        rest = rest[os.write(descriptor, rest) :]
