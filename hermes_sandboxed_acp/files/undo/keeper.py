"""Decides which files' contents are kept, within the limits, and keeps them.

When room is short, the user's work comes before what git ignores, and small files before large.
"""

import errno
import os
import shutil
import time
from collections.abc import Collection, Iterator, Mapping
from stat import S_ISDIR, S_ISLNK

from ...policy.secrets.redaction import Redactor
from ...report.waits import waiting
from ..changes.credentials import holds_credential
from ..changes.edits import HOLDS_CREDENTIAL, MAX_FILE_BYTES, TOO_LARGE, digest_of, path_fault
from ..changes.host_files import link_target, open_file, reusing_folders
from ..scan.scanner import WorkspaceScanner
from ..walk import CTIME, MODE, SIZE, entry_of
from .baseline import PATHS_IN_A_LINE, STAMP_LENGTH, Seen, Stamp
from .held_by_git import HeldByGit, blob_id
from .store import Store, room_for

# The first is the most that is copied of one state of the folder. What git ignores is copied only
# until the second is reached.
MAX_BYTES = 512 << 20
MAX_BYTES_WITH_IGNORED = 128 << 20
MAX_IGNORED_FILE_BYTES = 8 << 20

NO_ROOM = f"it does not fit in the {MAX_BYTES >> 20} MiB that undo keeps"
BULKY_OUTPUT = "git ignores it, and it is too large or one of too many"
DISK_FULL = "the disk of the sandbox's state folder is full"
UNREADABLE = "it cannot be read"

_MAX_BYTES_READ = 4 << 30  # This bounds the search for files that git holds.
_DISK_RESERVE = 32 << 20  # The audit log and the agent's commits need that disk too.
_BATCH_BYTES = 32 << 20
# A file can change twice within one tick of the file system's clock, and keep its stamp.
_TICK_NS = 50 * 10**6
_COARSE_TICK_NS = 2 * 10**9


def unsettled(stamp: Stamp) -> Stamp:
    """A stamp that equals no file's, so that the file is read again next time."""
    return (*stamp[:CTIME], 0, *stamp[CTIME + 1 :])


class Keeper:
    """`packs` are the linked packs that may stand in for copies. The store must be locked."""

    def __init__(
        self, scanner: WorkspaceScanner, store: Store, redactor: Redactor, packs: Collection[str]
    ) -> None:
        self._scanner, self._store, self._redactor = scanner, store, redactor
        self._git = HeldByGit(scanner.root, store, packs)
        self._ignored: Collection[str] = ()
        self._used = self._free = 0
        self._unread = _MAX_BYTES_READ

    def keep(self, stamps: Mapping[str, Stamp], used: int = 0) -> Iterator[dict[str, Seen]]:
        """Gives the paths in batches, without those that are gone. `used` room is taken already."""
        settled: dict[str, Seen] = {}
        by_room: dict[int, list[str]] = {}  # A size for each path would take much more memory.
        for path, stamp in stamps.items():
            if fault := path_fault(path) or (TOO_LARGE if stamp[SIZE] > MAX_FILE_BYTES else ""):
                settled[path] = Seen.not_kept(stamp, fault)
            elif S_ISDIR(stamp[MODE]):
                settled[path] = Seen(stamp, "")
            else:
                by_room.setdefault(room_for(stamp[SIZE]), []).append(path)
        yield settled
        if not by_room:
            return
        self._used = used
        self._free = shutil.disk_usage(self._store.folder).free - _DISK_RESERVE
        needed = sum(room * len(paths) for room, paths in by_room.items())
        in_order = [path for room in sorted(by_room) for path in by_room[room]]
        if used + needed > MAX_BYTES_WITH_IGNORED or max(by_room) > MAX_IGNORED_FILE_BYTES:
            from ..changes.git_ignore import ignored_among  # Most starts do not need it.

            self._ignored = ignored_among(self._scanner, in_order)
        batch: dict[str, Stamp] = {}
        total = 0
        # The sort keeps the order of equals, so small files are read folder by folder.
        in_order.sort(key=self._ignored.__contains__)
        with waiting("Reading the folder for undo", needed) as wait:
            for path in in_order:
                stamp = stamps[path]
                room = room_for(stamp[SIZE])
                if batch and (total + room > _BATCH_BYTES or len(batch) >= PATHS_IN_A_LINE):
                    yield self._keep_batch(batch)
                    wait.advance(total)
                    batch, total = {}, 0
                batch[path] = stamp
                total += room
            yield self._keep_batch(batch)

    @reusing_folders()
    def _keep_batch(self, stamps: Mapping[str, Stamp]) -> dict[str, Seen]:
        seen: dict[str, Seen] = {}
        read: dict[str, tuple[Stamp, bytes]] = {}
        for path, stamp in stamps.items():
            git_may_hold = self._git.formats and path not in self._ignored and self._unread > 0
            if not git_may_hold and (reason := self._lack_of_room(path, stamp[SIZE])):
                seen[path] = Seen.not_kept(stamp, reason)
                continue
            self._unread -= stamp[SIZE]
            try:
                read[path] = self._read(path, stamp)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                    seen[path] = Seen.not_kept(stamp, UNREADABLE)
        ids = {path: [blob_id(read[path][1], f) for f in self._git.formats] for path in read}
        present = self._git.present([blob for blobs in ids.values() for blob in blobs])
        for path, (stamp, content) in read.items():
            if held := present.intersection(ids[path]):
                seen[path] = Seen(stamp, f"{digest_of(content)} {min(held)}")
            else:
                seen[path] = self._copy(path, stamp, content)
        return seen

    def _read(self, path: str, stamp: Stamp) -> tuple[Stamp, bytes]:
        now = time.time_ns()
        if S_ISLNK(stamp[MODE]):
            content = link_target(self._scanner.root, path)
        else:
            with open_file(self._scanner.root, path) as file:
                stamp = entry_of(os.fstat(file.fileno()))[:STAMP_LENGTH]
                if stamp[SIZE] > MAX_FILE_BYTES:
                    raise OSError(errno.EFBIG, "It has grown")
                content = file.read(stamp[SIZE])
        tick = _TICK_NS if stamp[CTIME] % 10**9 else _COARSE_TICK_NS
        if len(content) != stamp[SIZE] or stamp[CTIME] > now - tick:
            stamp = unsettled((stamp[MODE], len(content), *stamp[SIZE + 1 :]))
        return stamp, content

    def _copy(self, path: str, stamp: Stamp, content: bytes) -> Seen:
        if reason := self._lack_of_room(path, len(content)):
            return Seen.not_kept(stamp, reason)
        if holds_credential(self._redactor, [content]):
            return Seen.not_kept(stamp, HOLDS_CREDENTIAL)
        digest, room = digest_of(content), room_for(len(content))
        if not self._store.holds(digest, len(content)):
            if room > self._free:
                return Seen.not_kept(unsettled(stamp), DISK_FULL)
            self._store.add(digest, content)
            self._free -= room
        self._used += room
        return Seen(stamp, digest)

    def _lack_of_room(self, path: str, size: int) -> str:
        needed = self._used + room_for(size)
        if path in self._ignored:
            is_bulky = size > MAX_IGNORED_FILE_BYTES or needed > MAX_BYTES_WITH_IGNORED
            return BULKY_OUTPUT if is_bulky else ""
        return NO_ROOM if needed > MAX_BYTES else ""
