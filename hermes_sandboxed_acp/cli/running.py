"""What `run`, `exec` and `serve` share around a sandbox's life."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from ..agents.images import build_image, can_build
from ..config.schema import Settings
from ..errors import StartError
from ..records import Change, Denial
from .output import say

T = TypeVar("T")

STRICT_STATUS = 4
_SLOW_SECONDS = 4


def needs_attention(changes: list[Change] | None, denials: list[Denial]) -> bool:
    """What --strict fails on. Changes that are unknown might be anything."""
    return bool(denials) or changes is None or any(change.host_executable for change in changes)


def run_until_signal(work: Coroutine[Any, Any, T]) -> T:
    """The first signal cancels the work, which then cleans up. A second one ends us, and the container with us."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    signals = [
        n
        for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(n) != signal.SIG_IGN
    ]

    def interrupt() -> None:
        task.cancel()
        for number in signals:
            signal.signal(number, signal.SIG_DFL)

    for number in signals:
        loop.add_signal_handler(number, interrupt)
    try:
        return loop.run_until_complete(task)
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


async def building_if_missing(settings: Settings, start: Callable[[], Awaitable[T]]) -> T:
    """A shipped profile's image is built on first use."""
    try:
        return await _telling_if_slow(settings, start())
    except StartError as error:
        if error.code != "image_missing" or not can_build(settings):
            raise
    say(f"Building the image for {settings.profile.agent}. This happens once.")
    await asyncio.to_thread(build_image, settings, say)
    return await _telling_if_slow(settings, start())


async def _telling_if_slow(settings: Settings, start: Awaitable[T]) -> T:
    """Only to a person: a script's stderr should not depend on the machine's load."""
    if not sys.stderr.isatty():
        return await start
    message = f"Still starting the sandbox; this gives up after {settings.turns.start_timeout:g} s."
    telling = asyncio.get_running_loop().call_later(_SLOW_SECONDS, say, message)
    try:
        return await start
    finally:
        telling.cancel()
