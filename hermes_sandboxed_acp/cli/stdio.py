"""Our own stdio, for use on the event loop.

The descriptors stay blocking, because the shell that started us shares them. A write that could
block therefore goes to a thread.
"""

import asyncio
import contextlib
import os
import select
import threading
from concurrent.futures import Future, ThreadPoolExecutor


async def read_stdin() -> bytes:
    if not select.select([0], [], [], 0)[0]:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(0, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(0)
    return os.read(0, 1 << 18)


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
            with contextlib.suppress(BrokenPipeError):  # the turn goes on without its reader
                _write_all(descriptor, data)


def _write_all(descriptor: int, data: bytes | bytearray) -> None:
    rest = memoryview(data)
    while rest:
        select.select([], [descriptor], [])  # a parent may have left it non-blocking
        rest = rest[os.write(descriptor, rest) :]
