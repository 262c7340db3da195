"""Lets a step that saves or reports the agent's work finish, although its caller is cancelled."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def run_to_completion(step: Awaitable[T]) -> T:
    """Await `step`. A cancellation that arrives meanwhile is raised only once the step has ended.

    `asyncio.shield` alone would return at once, and the caller would then remove the container
    from under the step. Every such step has a time limit of its own, and a second signal ends the
    process whatever it is waiting for.
    """
    task = asyncio.ensure_future(step)
    cancellation: asyncio.CancelledError | None = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    result = task.result()
    if cancellation:
        raise cancellation
    return result
