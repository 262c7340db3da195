"""Descriptors, threads and memory over many turns, and over many starts and stops."""

import asyncio
import gc
import os
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from common import fresh_rig
from harness import Row
from support import puppet

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.turns.conversation import Conversation

_MEMORY_SLACK_MB = 5
_THREAD_SLACK = 2  # the loop's pool grows on demand, up to a fixed size


async def _footprint() -> tuple[int, int, float]:
    await asyncio.sleep(0.5)
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6
    return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")), resident


async def _soak(work: str, step: Callable[[], Awaitable[object]], times: int) -> Row:
    for _ in range(10):
        await step()
    before = await _footprint()
    for _ in range(times):
        await step()
    after = await _footprint()
    flat = all(
        a - b <= slack
        for a, b, slack in zip(after, before, (0, _THREAD_SLACK, _MEMORY_SLACK_MB), strict=True)
    )
    shown = [
        "{} descriptors, {} threads, {:.0f} MB".format(*footprint) for footprint in (after, before)
    ]
    return Row(
        f"After {times:,} {work}, against before",
        *shown,
        f"{after[2] - before[2]:+.1f} MB",
        "flat",
        flat,
    )


async def _rows(workspace: Path) -> list[Row]:
    async def start_and_stop() -> None:
        conversation = Conversation(load(), workspace)
        await conversation.prompt(await conversation.new_session(), "say('x')")
        await conversation.close()

    warm = Conversation(load(), workspace)
    session = await warm.new_session()
    turns = await _soak(
        "turns", lambda: warm.prompt(session, "say('x' * 10000); open('f', 'a').write('x')"), 1000
    )
    await warm.close()
    return [turns, await _soak("starts and stops", start_and_stop, 200)]


def rows() -> Iterator[Row]:
    with fresh_rig() as rig:
        puppet.install(rig)
        yield from asyncio.run(_rows(rig.workspace))
