"""An agent's turn that goes on over several of Hermes' requests, while Hermes runs tools for it.

Between two requests nobody is watching, and Hermes may never come back: the user can interrupt it
while its tool runs, and we are not told. So the agent may wait then, but it must not go on alone.
It is stopped if it gives up on its call, or before it would. A result that comes later is not lost:
it is sent as a new prompt, as the results of calls written as text are.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

from ..network.streams import stop
from ..records import Json
from .replies import Answer
from .tool_server import ToolServer

# The least patient agents give up on an MCP call after 60 s.
MAX_PAUSE_SECONDS = 50.0

# Calls that an agent makes together reach Hermes together, if they come this close.
_BATCH_SECONDS = 0.02
# An agent gets this long to take in a cancellation before its calls are refused.
_HEED_SECONDS = 0.1
_BACKLOG_CHARS = 4 << 20


class Backlog:
    """Keeps the updates that an agent sends during a pause, for the next reply to show."""

    def __init__(self) -> None:
        self.updates: list[Json] = []
        self._room = _BACKLOG_CHARS

    def add(self, update: Json) -> None:
        self._room -= len(str(update))
        if self._room >= 0:
            self.updates.append(update)


class PausableTurn:
    """`work` makes the final answer. `cancel` asks the agent to stop, and kills it otherwise."""

    def __init__(
        self,
        work: Coroutine[Any, Any, Answer],
        server: ToolServer,
        cancel: Callable[[], Awaitable[None]],
    ) -> None:
        self._server, self._cancel = server, cancel
        self._work = asyncio.create_task(work)
        self._guard: asyncio.Task[None] | None = None
        self._is_stopping = False

    async def run(self) -> Answer | list[Json]:
        """The answer, or else the calls for which the turn now pauses. Raises as `work` does."""
        try:
            while True:
                await self._until(self._server.has_calls)
                if self._work.done():
                    return self._work.result()
                await asyncio.sleep(_BATCH_SECONDS)
                if not self._is_stopping and (calls := self._server.take_calls()):
                    self._guard = asyncio.create_task(self._stop_if_left_alone())
                    return calls
        except asyncio.CancelledError:
            await stop(self._work)
            raise

    def resume(self, messages: Sequence[Json], shield: Callable[[str], str]) -> bool:
        """Give the agent its results. If that cannot be done, the caller must `stop` the turn."""
        if self._is_stopping or not self._server.deliver(messages, shield):
            return False
        assert self._guard
        self._guard.cancel()
        return True

    async def stop(self) -> None:
        """Returns once the turn's changes are reported. Nobody waits for its answer any more."""
        await self.interrupt()
        await asyncio.gather(self._work, return_exceptions=True)
        if self._guard:
            await stop(self._guard)

    async def interrupt(self) -> None:
        """Stop the agent, and run no more of its calls."""
        if self._is_stopping or self._work.done():
            return
        self._is_stopping = True
        cancelling = asyncio.ensure_future(self._cancel())
        # An agent may not stop while a tool of its own still waits for us.
        await asyncio.wait([cancelling], timeout=_HEED_SECONDS)
        self._server.close()
        await cancelling

    async def _stop_if_left_alone(self) -> None:
        await self._until(self._server.abandoned, MAX_PAUSE_SECONDS)
        await self.interrupt()

    async def _until(self, event: asyncio.Event, seconds: float | None = None) -> None:
        """Wait for `event`, or for the end of the turn."""
        waiting = asyncio.create_task(event.wait())
        try:
            await asyncio.wait(
                [waiting, self._work], timeout=seconds, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            waiting.cancel()
