"""What the commands that start a sandbox share: signals, a first build, and `--strict`."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

import click

from ..agents.images import can_build
from ..config.schema import Settings
from ..errors import StartError
from ..records import TurnResult
from ..report.waits import waiting
from ..turns.package_trust import check_package_source
from .output import say

T = TypeVar("T")

STRICT_STATUS = 4
COLLECTING_FIRST = (
    "Interrupted. Collecting what has changed first; "
    "interrupt again to stop at once and leave it to be recovered."
)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

strict_option = click.option(
    "--strict",
    is_flag=True,
    help="Exit 4 if anything was denied or a host-executable file changed.",
)


def needs_attention(result: TurnResult) -> bool:
    """What `--strict` fails on. Changes that are unknown might be anything."""
    if result.denials or result.changes is None:
        return True
    return any(change.host_executable for change in result.changes)


def run_until_signal(
    work: Coroutine[Any, Any, T], on_signal: Callable[[], None] = lambda: None
) -> T:
    """Run `work` on a new event loop. Raises KeyboardInterrupt if a signal cancelled it.

    The first signal cancels the work, which then reports and cleans up. A second, unless it is
    SIGHUP, ends this process, and so the container, whose supervisor exits when we are gone.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    # A signal that our parent ignores, as `nohup` does, stays ignored.
    signals = [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]

    def interrupt() -> None:
        for number in signals:
            # A terminal that is closed sends SIGHUP twice: from the shell, and from the kernel.
            signal.signal(number, signal.SIG_IGN if number == signal.SIGHUP else signal.SIG_DFL)
        task.cancel()
        on_signal()

    for number in signals:
        loop.add_signal_handler(number, interrupt)
    try:
        return loop.run_until_complete(task)
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


async def building_if_missing(settings: Settings, start: Callable[[], Awaitable[T]]) -> T:
    """Call `start`. If a shipped profile's image is missing, build it and call `start` again."""
    try:
        return await start()
    except StartError as error:
        if error.code != "image_missing" or not can_build(settings.profile):
            raise
    from ..agents.building import build_image

    check_package_source(settings, Path.cwd())  # `login` and `models` have no run policy.
    say(f"Building the image for {settings.profile.agent}. This happens once.")
    with waiting("Building the image"):
        await asyncio.to_thread(build_image, settings, say, reuse_agent=True)
    return await start()
