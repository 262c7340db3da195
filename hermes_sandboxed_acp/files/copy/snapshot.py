"""The user's files as they were when we last looked, kept so that a later diff has both sides."""

import functools
import os
import stat
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from ...errors import UsageError
from ..changes.edits import DRAFT_PREFIX, FOLDER, Edit, Entry, file_entry, link_entry, parents
from ..changes.host_files import link_target, open_file
from ..changes.rules import STAYING_FOLDERS
from ..walk import CTIME, INODE, MODE, SIZE
from ..walk import Entry as Status
from .content_store import CHUNK, ContentStore
from .transfer import MAX_PATHS

MAX_PROJECT_BYTES = 4 << 30
_SETTLE_NS = 2_000_000_000  # the coarsest file times: a file this fresh could change again and keep its signature


def _is_copied(path: str, status: Status) -> bool:
    if (
        stat.S_IFMT(status[MODE]) not in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)
        or DRAFT_PREFIX in path
    ):
        return False
    names = path.split("/")
    return ".git" not in names and set(STAYING_FOLDERS).isdisjoint(
        names if stat.S_ISDIR(status[MODE]) else names[:-1]
    )


class Snapshot:
    def __init__(self, root: Path, contents: ContentStore) -> None:
        self._root, self._contents = root, contents
        self._signatures: dict[str, Status] = {}
        self.entries: dict[str, Entry] = {}
        self.unreadable: list[str] = []

    def refresh(self, visible: Iterable[tuple[str, Status]]) -> None:
        found = {path: status for path, status in visible if _is_copied(path, status)}
        if (
            len(found) > MAX_PATHS // 2
            or sum(status[SIZE] for status in found.values()) > MAX_PROJECT_BYTES
        ):
            bounds = f"{MAX_PATHS // 2:,} paths or {MAX_PROJECT_BYTES >> 30} GiB"
            remedy = (
                "List what the agent does not need under workspace.hide, or choose a subfolder."
            )
            raise UsageError(
                "workspace_too_large", f"{self._root} is too large to copy: over {bounds}.", remedy
            )
        settled, entries, signatures = time.time_ns() - _SETTLE_NS, {}, {}
        self.unreadable = []
        for path, status in found.items():
            try:
                unchanged = self._signatures.get(path) == status
                entries[path] = self.entries[path] if unchanged else self._take(path, status)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except PermissionError:
                self.unreadable.append(path)
                continue
            if status[CTIME] < settled:
                signatures[path] = status
        self.entries, self._signatures = entries, signatures

    def overlaid(self, edits: Mapping[str, Edit]) -> dict[str, Entry]:
        """The tree that the agent is to see: its pending work wins over whatever is in the way."""
        if not edits:
            return dict(self.entries)
        tree: dict[str, Entry | None] = {
            **self.entries,
            **{path: edit.after for path, edit in edits.items()},
        }
        tree |= {
            parent: FOLDER for path, edit in edits.items() if edit.after for parent in parents(path)
        }
        return {
            path: entry
            for path, entry in tree.items()
            if entry and all(tree.get(parent) == FOLDER for parent in parents(path))
        }

    def _take(self, path: str, status: Status) -> Entry:
        if stat.S_ISDIR(status[MODE]):
            return FOLDER
        if stat.S_ISLNK(status[MODE]):
            self._contents.add([target := link_target(self._root, path)])
            return link_entry(target)
        with open_file(self._root, path) as file:
            if (
                os.fstat(file.fileno()).st_ino != status[INODE]
            ):  # replaced since the scan, perhaps by a hidden file
                raise FileNotFoundError(path)
            return file_entry(
                status[MODE], *self._contents.add(iter(functools.partial(file.read, CHUNK), b""))
            )
