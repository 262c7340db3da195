"""Notices that a hidden or protected path has lost its mount, and stops the container.

A mount sits on a file, not on a name. If the user saves `.env` by renaming a new file over it, the
kernel drops our mask together with the old file. If they rename `.env` away and write a new one,
the mask moves with the old file. Either way the name now leads to the real secret, and we have no
privilege to mount over it again. All that can be done is to end the container.

A process can win the race against our SIGKILL and read the file. But the main loop calls
`vet_outbox` after it has read from the processes and before it writes to the host, so what
a process says after the loss never leaves, whether on its stdout or on a connection.
"""

from __future__ import annotations

import os
import re
import select
import time

from .isolation import libc
from .loop import PRIORITY, READ, outbox, unwatch, watch, watched
from .processes import kill_every_other_process
from .protocol import NUMBER, Kind

MOUNT_TABLE = "/proc/self/mountinfo"
IN_MOVED_FROM = 0x40
POLLING_SECONDS = 0.05
RECHECK_SECONDS = 1


def mount_points() -> set[bytes]:
    """The table writes a space in a name as `\\040`, and likewise a tab, newline or backslash."""
    with open(MOUNT_TABLE, "rb") as table:
        rows = [line.split(b" ", 5) for line in table]
    escape = re.compile(rb"\\([0-3][0-7]{2})")
    return {escape.sub(lambda match: bytes([int(match[1], 8)]), row[4]) for row in rows if row[5:]}


class MountWatch:
    """Compares the mount table with the paths that the host asked us to watch."""

    def __init__(self) -> None:
        self.paths: list[bytes] = []
        self.hidden_count = 0  # The hidden paths come first in `paths`, and then the protected.
        self.events = select.poll()
        self.inotify = -1
        self.polling = False  # When this is set, no event can be relied on to announce a loss.
        self.next_recheck = 0.0
        self.rechecks = 0
        self.tripped = False
        self.unreported = b""  # This is the payload of MOUNT_LOST, until it has been sent.

    def start(self, hidden: list[str], protected: list[str]) -> None:
        """The host may call this again, each time with all the paths so far."""
        self.paths = [os.fsencode(path) for path in (*hidden, *protected)]
        self.hidden_count = len(hidden)
        try:
            if not self.polling:
                self.subscribe()
        except OSError:
            # gVisor announces no change to its table, and a user can run out of inotify instances.
            self.polling = True
        self.compare()

    def subscribe(self) -> None:
        """Linux announces a dropped mount on the table, but a moved one only through inotify."""
        if self.inotify < 0:
            self.open_events()
        folders = set()
        for path in self.paths:
            while (path := os.path.dirname(path)) != b"/":
                folders.add(path)
        for folder in folders:
            if libc.inotify_add_watch(self.inotify, folder, IN_MOVED_FROM) < 0:
                raise OSError("no inotify watch")

    def open_events(self) -> None:
        # Asking an open table for its event clears the event, so each of the two askers has one.
        watch(os.open(MOUNT_TABLE, os.O_RDONLY), PRIORITY, self.check)
        self.events.register(os.open(MOUNT_TABLE, os.O_RDONLY), PRIORITY)

        self.inotify = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self.inotify < 0:
            raise OSError("no inotify instance")
        watch(self.inotify, READ, self.check)
        self.events.register(self.inotify, READ)

    def check(self) -> None:
        """Stop the container if a mount has gone. Most calls cost one `poll` and no more."""
        if self.tripped or not self.paths:
            return
        events = dict(self.events.poll(0))
        if self.inotify in events:
            os.read(self.inotify, 1 << 16)
        # The table is also read now and then unprompted, in case a kernel stays silent.
        due = time.monotonic() >= self.next_recheck
        if due:
            self.prepare_recheck()
        if events or due or self.polling:
            self.compare()

    def prepare_recheck(self) -> None:
        """gVisor drops a mount only when its path is next looked up, so we try to be the first."""
        self.rechecks += 1
        if self.polling:
            os.path.lexists(self.paths[self.rechecks % len(self.paths)])
        pause = POLLING_SECONDS if self.polling else RECHECK_SECONDS
        self.next_recheck = time.monotonic() + pause

    def compare(self) -> None:
        mounted, lost = mount_points(), []
        for index, path in enumerate(self.paths):
            if path in mounted:
                continue
            if index < self.hidden_count or os.path.lexists(path):
                lost.append(index)
            else:
                # A protected path that was only deleted, as by a checkout of another branch, leaves
                # nothing to protect. No event tells us if it comes back.
                self.polling = True
        if lost:
            self.stop_the_container(lost)

    def stop_the_container(self, lost: list[int]) -> None:
        """Afterwards we only wait for the host to remove us, so that our last frame arrives."""
        kill_every_other_process()
        self.tripped = True
        for fd in watched.keys() - {0}:
            unwatch(fd)
        self.unreported = b"".join(map(NUMBER.pack, lost))

    def vet_outbox(self) -> None:
        """Replace the frames that are held with the news of a loss, if there has been one."""
        self.check()
        if self.tripped:
            outbox.held.clear()
            if self.unreported:
                outbox.send(Kind.MOUNT_LOST, 0, self.unreported)
                self.unreported = b""


mount_watch = MountWatch()
