"""Our own stdio in the event loop. The descriptors stay blocking, because the shell that started us shares them."""

import asyncio
import os
import select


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
        self._in_order = asyncio.Lock()

    async def write(self, data: bytes) -> None:
        """Waits for a slow reader without stopping the loop, which has a heartbeat to keep."""
        async with self._in_order:
            if len(data) <= select.PIPE_BUF and select.select([], [self._descriptor], [], 0)[1]:
                self._write_all(data)
            else:
                await asyncio.to_thread(self._write_all, data)

    def _write_all(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            select.select([], [self._descriptor], [])  # a parent may have left it non-blocking
            rest = rest[os.write(self._descriptor, rest) :]
