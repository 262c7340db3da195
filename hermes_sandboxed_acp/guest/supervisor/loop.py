"""The event loop's two halves: waiting for descriptors, and sending frames to the host.

The supervisor has one thread and never blocks on anything but `dispatch_events`, so that neither
a stuck agent nor a frozen host can keep it from counting down its lease. It does without asyncio,
whose import alone would take longer than the rest of its start.
"""

from __future__ import annotations

import os
import select
from collections.abc import Callable

from .protocol import HEADER

READ, WRITE, PRIORITY = select.POLLIN, select.POLLOUT, select.POLLPRI

epoll = select.epoll()
watched: dict[int, tuple[int, Callable[[], object]]] = {}


def watch(fd: int, events: int, handler: Callable[[], object]) -> None:
    """Call `handler` whenever `fd` has one of `events`. No events means to stop watching it."""
    before = watched[fd][0] if fd in watched else 0
    if events:
        if events != before:
            (epoll.modify if before else epoll.register)(fd, events)
        watched[fd] = (events, handler)
    elif before:
        epoll.unregister(fd)
        del watched[fd]


def unwatch(fd: int) -> None:
    watch(fd, 0, do_nothing)


def do_nothing() -> None:
    pass


def dispatch_events(timeout: float) -> None:
    """Wait for events, and call their handlers.

    One handler may close a descriptor that has an event further down the list, and its number may
    even be in use again. Every handler therefore copes with being called for nothing.
    """
    for fd, _ in epoll.poll(timeout):
        if fd in watched:
            watched[fd][1]()


class Outbox:
    """Frames for the host. Each is held back until the main loop has checked the mounts."""

    def __init__(self) -> None:
        self.held = bytearray()
        self.released = bytearray()

    def __len__(self) -> int:
        return len(self.held) + len(self.released)

    def send(self, kind: int, stream: int = 0, payload: bytes = b"") -> None:
        self.held += HEADER.pack(kind, stream, len(payload))
        self.held += payload

    def flush(self) -> None:
        """Release what is held, and write as much as the host takes without blocking."""
        if self.released:
            self.released += self.held
            self.held.clear()
        else:
            self.released, self.held = self.held, self.released
        try:
            while self.released:
                del self.released[: os.write(1, self.released)]
        except BlockingIOError:
            pass
        # Room in the pipe only has to wake the main loop, which flushes on every pass.
        watch(1, WRITE if self.released else 0, do_nothing)


outbox = Outbox()
