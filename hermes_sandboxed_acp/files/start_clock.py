"""Lets the host's own slow work, such as preparing a long git history, outlast `start_timeout`.

That limit is there for an engine or an agent that hangs. Nothing that waits for a container may be
done while the clock is stopped.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar

_deadline: ContextVar[asyncio.Timeout | None] = ContextVar("start_deadline", default=None)


@contextlib.asynccontextmanager
async def running(seconds: float) -> AsyncIterator[None]:
    """As `asyncio.timeout`."""
    async with asyncio.timeout(seconds) as deadline:
        token = _deadline.set(deadline)
        try:
            yield
        finally:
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
