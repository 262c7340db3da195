"""Checks that the engine isolated the container, and defends the supervisor against the agent.

A message that starts with "not isolated: " is recognised by the host, which reads our stderr.
"""

from __future__ import annotations

import ctypes
import os
import signal
import struct
import sys
import time
from collections.abc import Callable

from ..interfaces import outward_interfaces

PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 4, 36
HOST_PID_NAMESPACE = 0xEFFFFFFC  # Linux gives its first PID namespace this fixed inode number.
WATCHDOG_SECONDS = 15

libc = ctypes.CDLL(None)


def require_own_process_table() -> None:
    """We kill "every other process", which must never mean the user's processes on the host."""
    if os.stat("/proc/self/ns/pid").st_ino == HOST_PID_NAMESPACE:
        sys.exit("not isolated: the container shares the host's process table")


def require_loopback_only() -> None:
    for name in outward_interfaces():
        sys.exit(f"not isolated: the container has the network interface {name}")


def hide_from_the_agent() -> None:
    """The agent has our uid, so it could otherwise open the channel under /proc or trace us."""
    if libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0):
        sys.exit("the kernel would not hide the supervisor from the agent")
    # Linux gives PID 1 only the signals for which it has a handler, so Python's own is removed.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start_watchdog() -> Callable[[], object]:
    """Make a timer that kills us, and return the function that postpones it.

    gVisor lets the agent stop PID 1, which would keep the container alive past its lease. A stopped
    supervisor no longer postpones the timer. Linux ignores both signals for PID 1.
    """
    timers, timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
    sigevent = struct.pack("Pii48x", 0, signal.SIGKILL, 0)
    timers.timer_create(time.CLOCK_MONOTONIC, sigevent, ctypes.byref(timer))
    itimerspec = struct.pack("4l", 0, 0, WATCHDOG_SECONDS, 0)
    return lambda: timers.timer_settime(timer, 0, itimerspec, None)
