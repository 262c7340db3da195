"""A program: `held.py PHASE FOLDER ARGS...` is `acp-sandbox ARGS...`, but waits once in PHASE.

It makes FOLDER/held and goes on when FOLDER/released exists, so that a fault lands exactly there.
It runs on the clock of `fast_clock.py`.
"""

import asyncio
import inspect
import itertools
import sys
import time
from pathlib import Path

import fast_clock

from hermes_sandboxed_acp import cli
from hermes_sandboxed_acp.channel.host import Channel
from hermes_sandboxed_acp.engines.docker import engine
from hermes_sandboxed_acp.files.copy.collector import ChangeCollector
from hermes_sandboxed_acp.files.copy.content_store import ContentStore
from hermes_sandboxed_acp.files.mount.workspace import MountedWorkspace

# Each phase names the function before which it waits, and at which of its calls. The two copies
# wait at the second, when one file has crossed and more are to come.
PLACES = {
    "creation": (engine, "attach", 1),
    "set-up": (Channel, "open", 1),
    "copy-in": (ContentStore, "chunks", 2),
    "copy-back": (ChangeCollector, "_take", 2),
    "report": (MountedWorkspace, "_end", 1),
    "removal": (engine.DockerContainer, "remove", 1),
}


def hold(owner, name, which, folder):
    original, calls = getattr(owner, name), itertools.count(1)

    def wait():
        (folder / "held").touch()
        while not (folder / "released").exists():
            time.sleep(0.02)

    def blocking(*args, **options):
        if next(calls) == which:
            wait()
        return original(*args, **options)

    async def awaited(*args, **options):
        if next(calls) == which:
            await asyncio.to_thread(wait)
        return await original(*args, **options)

    setattr(owner, name, awaited if inspect.iscoroutinefunction(original) else blocking)


def hold_after_a_prompt(place, folder):
    """`serve` also collects after the handshake, which is not the report of a turn."""
    begin = MountedWorkspace._begin

    def first_begin(workspace):
        MountedWorkspace._begin = begin
        hold(*place, folder)
        return begin(workspace)

    MountedWorkspace._begin = first_begin


if __name__ == "__main__":
    phase, folder = sys.argv.pop(1), Path(sys.argv.pop(1))
    fast_clock.install(Path.home())
    if phase == "report":
        hold_after_a_prompt(PLACES[phase], folder)
    elif phase in PLACES:
        hold(*PLACES[phase], folder)
    cli.main()
