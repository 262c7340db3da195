"""Repeats a start that failed for a passing reason."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ..errors import StartError, TransientStartError
from ..files import start_clock

T = TypeVar("T")

_PAUSES_BETWEEN_STARTS = (0.2, 0.4)  # These are seconds, so there are three attempts.


async def retry_start(attempt: Callable[[], Awaitable[T]], seconds: float) -> T:
    """All attempts share one deadline."""
    try:
        async with start_clock.running(seconds):
            for pause in _PAUSES_BETWEEN_STARTS:
                with contextlib.suppress(TransientStartError):
                    return await attempt()
                await asyncio.sleep(pause)
            return await attempt()
    except TimeoutError:
        remedy = "Run `acp-sandbox doctor`, or raise start_timeout."
        raise StartError(
            "start_timeout", f"The sandbox was not ready within {seconds:g} s.", remedy
        ) from None
