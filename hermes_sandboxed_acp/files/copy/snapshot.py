"""The user's files as they were when we last read them, which is what the copy is made from.

Only a path whose status has changed is read again, in this run or in a later one.

The user goes on working while we read. Editors save by writing a new file and renaming it over the
old one, so a file that the scan saw may be another file, or absent for a moment, when we open it.
"""

import errno
import functools
import marshal
import os
import stat
import time
from collections.abc import Collection, Iterable, Mapping

from ...errors import UsageError
from ...policy.files.paths import within
from ...report.waits import waiting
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
from ..changes.host_files import link_target, open_file, reusing_folders
from ..changes.rules import ChangeRules, is_in_staying_folder
from ..path_table import PathTable
from ..walk import CTIME, INODE, MODE, SIZE
from ..walk import Entry as Status
from .build_output import large_build_folders
from .container_copy import Entries, remove_with_contents
from .content_store import ContentStore
from .kept_contents import KeptContents, StoreFailed

MAX_PROJECT_PATHS = MAX_PATHS // 2  # The other half is room for what the agent makes.
MAX_PROJECT_BYTES = 4 << 30
# For a progress bar, a path costs as much as so many bytes.
PATH_BYTES = 20_000

# The coarsest file times are this long. A file this fresh could change again and keep its times.
_SETTLE_NS = 2_000_000_000

# Opening a path fails with one of these if it is no longer the kind of thing that the scan saw.
_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL)


class Snapshot:
    def __init__(self, rules: ChangeRules, contents: ContentStore) -> None:
        self._rules, self._root, self._contents = rules, rules.root, contents
        self.entries = Entries()
        self.size = 0
        self.replaced_bytes = 0  # Old versions take at most this much.
        self.holds_hidden = False  # whether one of those is of a file that is hidden now
        # `entries` stand for this scan, but for what was left out and what is to be read again.
        self._scanned: PathTable[Status] = PathTable()
        self._left_out: set[str] = set()
        self._read_again: set[str] = set()
        self.is_saved = False

        self._torn: list[str] = []  # These were written to while we read them.
        self._hidden_inodes: set[int] | None = None  # Most scans never need them.
        self.unreadable: list[str] = []
        self.unsettled: list[str] = []  # The copy may lack these, or have half of a write.

    def load(self, kept: KeptContents) -> None:
        """Goes on from where the last run's `save` left off."""
        if rest := b"".join(kept.note("snapshot")):
            entries, scanned = Entries.loads(kept.note("entries")), kept.note("scanned")
            self.entries, self._scanned = entries, PathTable.loads(scanned)
            self.size, self.replaced_bytes, self._left_out, self._read_again = marshal.loads(rest)
            self.is_saved = True

    def save(self, kept: KeptContents) -> None:
        kept.set_note("entries", self.entries.dumps())
        kept.set_note("scanned", self._scanned.dumps())
        rest = (self.size, self.replaced_bytes, self._left_out, self._read_again)
        kept.set_note("snapshot", [marshal.dumps(rest)])
        self.is_saved = True

    def note_freed(self) -> None:
        self.replaced_bytes, self.holds_hidden, self.is_saved = 0, False, False

    def refresh(self, attempts: int, *, for_new_container: bool = False) -> None:
        """Scans and reads the folder, and again while that has missed something."""
        scanner = self._rules.scanner
        for attempt in range(attempts):
            recently = time.time_ns() - _SETTLE_NS
            tree, self._hidden_inodes = scanner.scan_again(), None
            if for_new_container and not attempt:
                self._rules.build_folders = large_build_folders(scanner)
            left_out = {*tree.hidden, *tree.dependencies, *tree.repositories}
            left_out.update(self._rules.build_folders)
            self.holds_hidden |= any(path in self.entries for path in tree.hidden)
            due = self._due(left_out)
            try:
                missed = self._read(due, left_out, recently)
            except StoreFailed:
                self._contents.is_keeping = False
                missed = self._read(due, left_out, recently)
            missed += self._unscanned({path.rpartition("/")[0] for path in due}, recently)
            # An editor's temporary file has gone by now, and the copy is whole without it.
            self.unsettled = [*self._torn, *(p for p in missed if os.path.lexists(self._root / p))]
            if not (missed or self._torn):
                return

    def overlaid(self, edits: Mapping[str, Edit]) -> Entries:
        """The tree that the agent is to see: its pending work wins over whatever is in the way."""
        tree = self.entries.copy()
        folders = {parent for path, edit in edits.items() if edit.after for parent in parents(path)}
        for path, edit in sorted(edits.items()):
            if path in folders:
                continue
            if edit.after != FOLDER and self.entries.get(path) == FOLDER:
                remove_with_contents(tree, path)
            if edit.after:
                tree[path] = edit.after
            else:
                tree.pop(path, None)
        tree.update(dict.fromkeys(sorted(folders), FOLDER))
        return tree

    def _due(self, left_out: set[str]) -> list[str]:
        """The paths whose entries may no longer be right."""
        now = self._rules.scanner.tree.entries
        due = now.differing(self._scanned)
        more = set(self._read_again)
        for path in left_out ^ self._left_out:
            more.update([path], self.entries.below(path) if path in left_out else now.below(path))
        return due + sorted(more.difference(due))

    def _read(self, due: Collection[str], left_out: set[str], recently: int) -> list[str]:
        """Replaces the entries. Returns the paths that were no longer what the scan saw."""
        scanned, entries = self._rules.scanner.tree.entries, self.entries.copy()
        to_read, to_read_bytes, replaced_bytes = [], 0, 0
        for path in due:
            if old := entries.pop(path, None):
                replaced_bytes += old.size
            status = scanned.get(path)
            if status and _is_copied(path, status[MODE]) and within(path, left_out) is None:
                to_read.append(path)
                to_read_bytes += 0 if stat.S_ISDIR(status[MODE]) else status[SIZE]
        size = self.size - replaced_bytes
        self._check_size(len(entries) + len(to_read), size + to_read_bytes)

        missed, read_again = [], set()
        self.unreadable, self._torn = [], []
        total = to_read_bytes + PATH_BYTES * len(to_read)
        with waiting("Reading the project", total) as wait, reusing_folders():
            for path in to_read:
                status = scanned[path]
                try:
                    entries[path] = entry = self._take(path, status)
                except PermissionError:
                    self.unreadable.append(path)
                except OSError as error:
                    if error.errno not in _REPLACED:
                        raise
                    missed.append(path)
                else:
                    size += entry.size
                    replaced_bytes -= entry.size if entry == self.entries.get(path) else 0
                    if entry != FOLDER and status[CTIME] >= recently:
                        read_again.add(path)
                    wait.advance(entry.size + PATH_BYTES)
        self._contents.commit()
        self.is_saved = self.is_saved and not due
        self.entries, self.size, self._scanned = entries.copy(), size, scanned
        self._left_out, self._read_again = left_out, {*read_again, *missed, *self.unreadable}
        self._read_again.update(self._torn)
        self.replaced_bytes += replaced_bytes
        return missed

    def _check_size(self, paths: int, size: int) -> None:
        if paths > MAX_PROJECT_PATHS or size > MAX_PROJECT_BYTES:
            bounds = f"{MAX_PROJECT_PATHS:,} paths or {MAX_PROJECT_BYTES >> 30} GiB"
            raise UsageError(
                "workspace_too_large",
                f"{self._root} is too large to copy: over {bounds}.",
                "List what the agent does not need under workspace.hide, or choose a subfolder.",
            )

    def _take(self, path: str, status: Status) -> Entry:
        if stat.S_ISDIR(status[MODE]):
            return FOLDER
        if stat.S_ISLNK(status[MODE]):
            target = link_target(self._root, path)
            self._contents.add_users_file([target])
            return link_entry(target)
        with open_file(self._root, path) as file:
            opened = os.fstat(file.fileno())
            is_same = (opened.st_ino, opened.st_ctime_ns) == (status[INODE], status[CTIME])
            if not is_same and self._may_be_hidden(path, opened):
                raise FileNotFoundError(errno.ENOENT, "Replaced since the scan", path)
            chunks = iter(functools.partial(file.read, min(CHUNK, opened.st_size + 4096)), b"")
            digest, size = self._contents.add_users_file(chunks)
            if os.fstat(file.fileno()).st_mtime_ns != opened.st_mtime_ns:
                self._torn.append(path)
        return file_entry(opened.st_mode, digest, size)

    def _may_be_hidden(self, path: str, opened: os.stat_result) -> bool:
        """Whether a file that changed since the scan needs a new scan before the agent gets it.

        It does if it is a hidden file under a new name, or if its content decides about hiding.
        """
        tree, rules = self._rules.scanner.tree, self._rules.scanner.rules
        if opened.st_nlink > 1 or rules.ambiguous(path) or path in tree.committed:
            return True
        if self._hidden_inodes is None:
            hidden = (inner for top in tree.hidden for inner in (top, *tree.entries.below(top)))
            self._hidden_inodes = {tree.entries[p][INODE] for p in hidden if p in tree.entries}
        return opened.st_ino in self._hidden_inodes

    def _unscanned(self, folders: Iterable[str], recently: int) -> list[str]:
        """The paths that exist now and that the scan did not see, such as a file in mid-save."""
        scanned, unscanned = self._rules.scanner.tree.entries, []
        for folder in folders:
            if folder and self.entries.get(folder) != FOLDER:
                continue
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
