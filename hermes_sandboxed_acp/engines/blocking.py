"""Runs the blocking calls of an engine's client library, which may never return.

A frozen daemon must cost the user one time-out and a clear error. It must not stall the event loop,
or keep our process from exiting.
"""

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

CALL_SECONDS = 60.0
FIRST_CONTACT_SECONDS = 20.0
REMOVAL_SECONDS = 10.0


def in_background(call: Callable[[], T]) -> "concurrent.futures.Future[T]":
    """Start the call on a daemon thread.

    An executor would not do: its threads are joined at exit, which a frozen engine would hang.
    """
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="acp-sandbox-engine", daemon=True).start()
    return future


async def outcome(future: "concurrent.futures.Future[T]", seconds: float = CALL_SECONDS) -> T:
    """Wait for the result, or raise TimeoutError. The call goes on, and can be awaited again."""
    async with asyncio.timeout(seconds):
        return await asyncio.wrap_future(future)


async def bounded(call: Callable[[], T], seconds: float = CALL_SECONDS) -> T:
    """Make the call in the background, and wait at most `seconds` for it."""
    return await outcome(in_background(call), seconds)
