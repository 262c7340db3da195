"""The clock of `start_timeout`, which counts only the time in which a start makes no progress.

That limit is there for an engine or an agent that hangs. So each step of ours that can be measured
winds the clock back, and it stops for the host's own slow work that cannot, such as preparing a
long git history. Nothing that waits for a container may be done while the clock is stopped.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar

from ..report.waits import Listener

_deadline: ContextVar[asyncio.Timeout | None] = ContextVar("start_deadline", default=None)


@contextlib.asynccontextmanager
async def running(seconds: float, listener: Listener) -> AsyncIterator[None]:
    """As `asyncio.timeout`, from the last progress that `listener` has heard of."""
    async with asyncio.timeout(seconds) as deadline:
        token = _deadline.set(deadline)
        winding = asyncio.create_task(_wind_back(deadline, seconds, listener))
        try:
            yield
        finally:
            winding.cancel()
            _deadline.reset(token)


@contextlib.contextmanager
def stopped() -> Iterator[None]:
    """Use it in the task that starts the sandbox. Outside a start it does nothing."""
    deadline, now = _deadline.get(), asyncio.get_running_loop().time
    if deadline is None or deadline.expired() or (when := deadline.when()) is None:
        yield
        return
    left = when - now()
    deadline.reschedule(None)
    try:
        yield
    finally:
        deadline.reschedule(now() + left)


async def _wind_back(deadline: asyncio.Timeout, seconds: float, listener: Listener) -> None:
    seen = listener.last_progress
    while True:
        await asyncio.sleep(min(1, seconds / 4))
        is_running = deadline.when() is not None and not deadline.expired()
        if is_running and seen != (seen := listener.last_progress):
            deadline.reschedule(asyncio.get_running_loop().time() + seconds)
