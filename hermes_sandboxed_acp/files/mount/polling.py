"""Repeats a blocking call in a thread, for as long as a turn lasts."""

import asyncio
import time
from collections.abc import Callable

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 5


class Poller:
    def __init__(self, call: Callable[[], None]) -> None:
        self._call = call
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = self._task or asyncio.create_task(self._repeat())

    def stop(self) -> None:
        """A call that is under way goes on to its end."""
        if self._task:
            self._task.cancel()
            self._task = None

    async def _repeat(self) -> None:
        took = 0.0
        while True:
            # A slow call is made less often, so that it takes only a share of one core.
            await asyncio.sleep(max(_SHORTEST_PAUSE, min(_LONGEST_PAUSE, 10 * took)))
            started = time.monotonic()
            await asyncio.to_thread(self._call)
            took = time.monotonic() - started
