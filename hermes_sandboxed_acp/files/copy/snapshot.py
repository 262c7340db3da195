"""The user's files as they were when we last read them, which is what the copy is made from.

The user goes on working while we read. Editors save by writing a new file and renaming it over the
old one, so a file that the scan saw may be another file, or absent for a moment, when we open it.
"""

import errno
import functools
import os
import stat
import time
from collections.abc import Mapping

from ...errors import UsageError
from ...policy.files.paths import within
from .. import nofollow
from ..changes.edits import (
    CHUNK,
    DRAFT_PREFIX,
    FOLDER,
    MAX_PATHS,
    Edit,
    Entry,
    file_entry,
    link_entry,
    parents,
)
from ..changes.host_files import link_target, open_file
from ..changes.rules import ChangeRules, is_in_staying_folder
from ..walk import CTIME, INODE, MODE, SIZE
from ..walk import Entry as Status
from .content_store import ContentStore

MAX_PROJECT_PATHS = MAX_PATHS // 2  # The other half is room for what the agent makes.
MAX_PROJECT_BYTES = 4 << 30

# The coarsest file times are this long. A file this fresh could change again and keep its times.
_SETTLE_NS = 2_000_000_000

# Opening a path fails with one of these if it is no longer the kind of thing that the scan saw.
_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL)


class Snapshot:
    def __init__(self, rules: ChangeRules, contents: ContentStore) -> None:
        self._rules, self._root, self._contents = rules, rules.root, contents
        self._settled: dict[str, Status] = {}  # A path with this status need not be read again.
        self._torn: list[str] = []  # These were written to while we read them.
        self._hidden_inodes: set[int] | None = None  # Most scans never need them.
        self.entries: dict[str, Entry] = {}
        self.unreadable: list[str] = []
        self.unsettled: list[str] = []  # The copy may lack these, or have half of a write.

    def refresh(self, attempts: int) -> None:
        """Scans and reads the folder, and again while that has missed something."""
        for _ in range(attempts):
            recently = time.time_ns() - _SETTLE_NS
            self._rules.scan()
            self._hidden_inodes = None
            found = self._paths_to_copy()
            missed = [*self._read(found, recently), *self._unscanned(found, recently)]
            # An editor's temporary file has gone by now, and the copy is whole without it.
            self.unsettled = [*self._torn, *(p for p in missed if os.path.lexists(self._root / p))]
            if not (missed or self._torn):
                return

    def overlaid(self, edits: Mapping[str, Edit]) -> dict[str, Entry]:
        """The tree that the agent is to see: its pending work wins over whatever is in the way."""
        if not edits:
            return dict(self.entries)
        tree: dict[str, Entry | None] = dict(self.entries)
        tree.update((path, edit.after) for path, edit in edits.items())
        for path, edit in edits.items():
            if edit.after:
                tree.update(dict.fromkeys(parents(path), FOLDER))
        return {
            path: entry
            for path, entry in tree.items()
            if entry and all(tree.get(parent) == FOLDER for parent in parents(path))
        }

    def _paths_to_copy(self) -> dict[str, Status]:
        visible = self._rules.scanner.tree.visible()
        found = {path: status for path, status in visible if _is_copied(path, status[MODE])}
        size = sum(status[SIZE] for status in found.values())
        if len(found) > MAX_PROJECT_PATHS or size > MAX_PROJECT_BYTES:
            bounds = f"{MAX_PROJECT_PATHS:,} paths or {MAX_PROJECT_BYTES >> 30} GiB"
            raise UsageError(
                "workspace_too_large",
                f"{self._root} is too large to copy: over {bounds}.",
                "List what the agent does not need under workspace.hide, or choose a subfolder.",
            )
        return found

    def _read(self, found: Mapping[str, Status], recently: int) -> list[str]:
        """Replaces the entries. Returns the paths that were no longer what the scan saw."""
        entries, settled, missed = {}, {}, []
        self.unreadable, self._torn = [], []
        for path, status in found.items():
            try:
                unchanged = self._settled.get(path) == status
                entries[path] = self.entries[path] if unchanged else self._take(path, status)
            except PermissionError:
                self.unreadable.append(path)
            except OSError as error:
                if error.errno not in _REPLACED:
                    raise
                missed.append(path)
            else:
                if status[CTIME] < recently:
                    settled[path] = status
        self.entries, self._settled = entries, settled
        return missed

    def _take(self, path: str, status: Status) -> Entry:
        if stat.S_ISDIR(status[MODE]):
            return FOLDER
        if stat.S_ISLNK(status[MODE]):
            target = link_target(self._root, path)
            self._contents.add([target])
            return link_entry(target)
        with open_file(self._root, path) as file:
            opened = os.fstat(file.fileno())
            is_same = (opened.st_ino, opened.st_ctime_ns) == (status[INODE], status[CTIME])
            if not is_same and self._may_be_hidden(path, opened):
                raise FileNotFoundError(errno.ENOENT, "Replaced since the scan", path)
            digest, size = self._contents.add(iter(functools.partial(file.read, CHUNK), b""))
            if os.fstat(file.fileno()).st_mtime_ns != opened.st_mtime_ns:
                self._torn.append(path)
        return file_entry(opened.st_mode, digest, size)

    def _may_be_hidden(self, path: str, opened: os.stat_result) -> bool:
        """Whether a file that changed since the scan needs a new scan before the agent gets it.

        It does if it is a hidden file under a new name, or if its content decides about hiding.
        """
        scanner = self._rules.scanner
        if opened.st_nlink > 1 or scanner.rules.ambiguous(path) or path in scanner.tree.committed:
            return True
        if self._hidden_inodes is None:
            self._hidden_inodes = {
                status[INODE]
                for other, status in scanner.tree.entries.items()
                if within(other, scanner.tree.hidden) is not None
            }
        return opened.st_ino in self._hidden_inodes

    def _unscanned(self, found: Mapping[str, Status], recently: int) -> list[str]:
        """The paths that exist now and that the scan did not see, such as a file in mid-save."""
        scanned, unscanned = self._rules.scanner.tree.entries, []
        folders = [path for path, status in found.items() if stat.S_ISDIR(status[MODE])]
        for folder in ("", *folders):
            try:
                if os.lstat(f"{self._root}/{folder}").st_ctime_ns < recently:
                    continue
            except OSError:
                continue  # If it was moved, the new name shows up in its new parent.
            for name in nofollow.names_in(self._root / folder):
                path = f"{folder}/{name}" if folder else name
                if path not in scanned and _is_copied(path, stat.S_IFDIR):
                    unscanned.append(path)
        return unscanned


def _is_copied(path: str, mode: int) -> bool:
    if stat.S_IFMT(mode) not in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR) or DRAFT_PREFIX in path:
        return False
    stays = is_in_staying_folder(f"{path}/" if stat.S_ISDIR(mode) else path)
    return not stays and ".git" not in path.split("/")
