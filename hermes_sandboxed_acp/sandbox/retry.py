"""Repeats a start that failed for a passing reason."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ..errors import StartError, TransientStartError
from ..files import start_clock
from ..report import waits

T = TypeVar("T")

_MOST_STEPS_NAMED = 2
_PAUSES_BETWEEN_STARTS = (0.2, 0.4)  # These are seconds, so there are three attempts.


async def retry_start(attempt: Callable[[], Awaitable[T]], seconds: float) -> T:
    """All attempts share one deadline."""
    try:
        with waits.listening() as listener:
            async with start_clock.running(seconds, listener):
                for pause in _PAUSES_BETWEEN_STARTS:
                    with contextlib.suppress(TransientStartError):
                        return await attempt()
                    await asyncio.sleep(pause)
                return await attempt()
    except TimeoutError:
        message = f"The sandbox was not ready within {seconds:g} s.{_where_time_went(listener)}"
        remedy = "Run `acp-sandbox doctor`, or raise start_timeout."
        raise StartError("start_timeout", message, remedy) from None


def _where_time_went(listener: waits.Listener) -> str:
    longest = listener.longest()[:_MOST_STEPS_NAMED]
    steps = [
        f"{what[0].lower()}{what[1:]} ({seconds:.1f} s)"
        for what, seconds in longest
        if what and seconds > longest[0][1] / 10
    ]
    return f" The time went into {' and '.join(steps)}." if steps else ""
