"""Asks Linux's inotify which folders of a tree may have changed, so that only those are listed.

A missed change is worse than a slow scan, and the agent may try to cause one. Inotify says nothing
of two kinds of write, so each has a rule:

    a write                         the rule
    through a memory mapping        A folder in which a file was ever opened stays a suspect.
    through another hard link       A folder that holds such a file, or in which anything ever
                                    changed, stays a suspect. A link could be made, used and removed
                                    between two looks, so any removal, rename or new folder, and any
                                    new file with two names, means that all is listed.

All is also listed after lost events, after a change of mounts, and every few minutes. That last
rule bounds what only the host's own programs can do unseen: to write through a mapping that is
older than the watch, or through a link that they make outside the tree.
"""

import contextlib
import os
import struct
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from . import nofollow
from .local_disks import is_on_a_local_disk, mounts_around

# A tree with fewer paths is listed in less time than the kernel takes to close a watch.
WORTH_WATCHING = 2000

_SECONDS_BETWEEN_FULL_SCANS = 300
_SHARE_OF_WATCHES = 4  # The user's editors need watches too.

_MODIFY, _ATTRIB, _CLOSE_WRITE, _OPEN, _CREATE = 0x2, 0x4, 0x8, 0x20, 0x100
_MOVED_OR_DELETED = 0x40 | 0x80 | 0x200 | 0x400 | 0x800
_WANTED = _MODIFY | _ATTRIB | _CLOSE_WRITE | _OPEN | _CREATE | _MOVED_OR_DELETED
_OVERFLOW, _IGNORED, _IS_FOLDER = 0x4000, 0x8000, 0x40000000
_EVENT = struct.Struct("iIII")  # watch, mask, cookie, length of the name
# Our own listing opens each folder, and those events must not fill the kernel's queue.
_FOLDERS_BETWEEN_READS = 1000


class FolderWatch:
    """Paths are relative to `root`. Where it cannot work, `suspects` is always None."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._closing = threading.Lock()
        self._inotify = -1
        self._folders: dict[int, str] = {}  # by the kernel's number for the watch
        self._changed: set[str] = set()  # These stay suspects, as do the next.
        self._opened: set[str] = set()
        self._lost_opens = False
        self._in_doubt = self._has_events = False  # since the last look
        self._added = 0
        self._mounts, self._last_full_scan = mounts_around(root), time.monotonic()
        if sys.platform == "linux" and is_on_a_local_disk(root):
            import ctypes

            with contextlib.suppress(OSError):
                self._device = root.stat().st_dev
                limit = Path("/proc/sys/fs/inotify/max_user_watches").read_text()
                self._most = int(limit) // _SHARE_OF_WATCHES
                self._libc = ctypes.CDLL(None)
                self._inotify = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    @property
    def is_open(self) -> bool:
        return self._inotify >= 0

    def add(self, folder: str, descriptor: int) -> None:
        """Watch an open folder. Call this before listing it, so that no change falls between."""
        with self._closing:
            if self._inotify < 0:
                return
            path = b"/proc/self/fd/%d" % descriptor
            number = self._libc.inotify_add_watch(self._inotify, path, _WANTED)
        self._folders[number] = folder
        is_elsewhere = os.fstat(descriptor).st_dev != self._device
        if number < 0 or is_elsewhere or len(self._folders) > self._most:
            self.close()
        self._added += 1
        if self._added % _FOLDERS_BETWEEN_READS == 0:
            self._read_events()

    def leave_out(self, folder: str) -> None:
        """Takes back the latest `add`, for a folder that is not to be entered after all."""
        for number in reversed(self._folders):
            if self._folders[number] == folder:
                del self._folders[number]
                return

    def keep_suspecting(self, folders: Iterable[str]) -> None:
        self._changed.update(folders)

    def forget_opens(self) -> None:
        """Call this when no agent runs yet. What we have read ourselves is not suspect."""
        self._read_events()
        self._opened, self._lost_opens = set(), False

    def is_quiet(self) -> bool:
        """Whether nothing has been written since the last look, unless through a mapping."""
        self._read_events()
        return self.is_open and not (self._has_events or self._in_doubt)

    def suspects(self, *, with_mappings: bool = True) -> set[str] | None:
        """The folders to list, or None for all. The caller must then list them.

        Without `with_mappings`, a write to a file that is still open may show only at a later look.
        """
        self._read_events()
        self._has_events = False
        mounts, now = mounts_around(self._root), time.monotonic()
        if (
            not self.is_open
            or self._in_doubt
            or (with_mappings and self._lost_opens)
            or mounts != self._mounts
            or now - self._last_full_scan > _SECONDS_BETWEEN_FULL_SCANS
        ):
            self._in_doubt, self._mounts, self._last_full_scan = False, mounts, now
            return None
        return self._changed | self._opened if with_mappings else set(self._changed)

    def close(self) -> None:
        """Any thread may call it."""
        with self._closing:
            inotify, self._inotify = self._inotify, -1
        if inotify >= 0:
            os.close(inotify)

    def _read_events(self) -> None:
        for number, mask, name in self._events():
            folder = self._folders.get(number)
            if mask & _OVERFLOW:
                self._in_doubt = self._lost_opens = True
            elif folder is None:
                continue
            elif mask & _OPEN:
                if not mask & _IS_FOLDER:
                    self._opened.add(folder)
            else:
                self._changed.add(folder)
                self._has_events = True
                self._in_doubt = self._in_doubt or self._may_hide_a_link(folder, mask, name)
                if mask & _IGNORED:
                    del self._folders[number]

    def _may_hide_a_link(self, folder: str, mask: int, name: bytes) -> bool:
        if mask & _CREATE and not mask & _IS_FOLDER:
            created = nofollow.status(self._root / folder / os.fsdecode(name.rstrip(b"\0")))
            return created is None or created.st_nlink > 1
        return not mask & (_MODIFY | _ATTRIB | _CLOSE_WRITE)

    def _events(self) -> Iterator[tuple[int, int, bytes]]:
        # One read takes more than the kernel's default queue, so a busy agent cannot keep us here.
        with self._closing:
            try:
                data = os.read(self._inotify, 1 << 23) if self._inotify >= 0 else b""
            except BlockingIOError:
                return
        self._in_doubt |= len(data) > 1 << 22
        offset = 0
        while offset < len(data):
            number, mask, _, length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + length
            yield number, mask, data[offset - length : offset]
