"""Speeds up an owner's event loop while all that it can do is wait for a frozen process.

Only a time-out ends such a wait, and the fault tests would spend minutes on them. Shorter time-outs
would also fire in the healthy steps of a test on a busy machine. So the time-outs stay as they are,
and fire in their real order, but the loop's clock jumps ahead whenever the loop is idle, the victim
is frozen and nothing healthy is being waited for.
"""

import asyncio
import json
import selectors
import threading
import time
import weakref
from pathlib import Path

from hermes_sandboxed_acp.channel.host import Channel

_IDLE_SECONDS, _JUMP_SECONDS = 0.02, 0.5
_NOTE = "victim.json"


def name_the_victim(folder, role, pid):
    """Call in the test. The role is `agent`, `supervisor` or `daemon`."""
    (folder / "victim.draft").write_text(json.dumps([role, pid]))
    (folder / "victim.draft").rename(folder / _NOTE)


def install(folder):
    """Call in the owner's process, before it makes an event loop."""
    channels, skipped = weakref.WeakSet(), 0.0
    make_channel, select = Channel.__init__, selectors.DefaultSelector.select

    def remember(channel, *args, **options):
        make_channel(channel, *args, **options)
        channels.add(channel)

    def select_or_jump(selector, timeout=None):
        nonlocal skipped
        if not timeout:
            return select(selector, timeout)
        events = select(selector, min(timeout, _IDLE_SECONDS))
        if not events and _waits_only_for_the_victim(folder, channels):
            skipped += min(max(timeout - _IDLE_SECONDS, 0), _JUMP_SECONDS)
        return events

    Channel.__init__ = remember
    selectors.DefaultSelector.select = select_or_jump
    asyncio.BaseEventLoop.time = lambda _: time.monotonic() + skipped


def _waits_only_for_the_victim(folder, channels):
    try:
        role, pid = json.loads((folder / _NOTE).read_text())
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return False
    if state != "T":
        return False
    if role == "daemon":
        return True
    if any(thread.name == "acp-sandbox-engine" for thread in threading.enumerate()):
        return False
    return role == "supervisor" or all(map(_awaits_only_the_agent, channels))


def _awaits_only_the_agent(channel):
    return not channel._unanswered and not channel._answers and len(channel._processes) <= 1
