"""Lists a tree that a container may be changing, without following a symlink.

Each folder is opened relative to its parent's descriptor, so swapping one for a symlink in the
middle of the walk leads nowhere. The bounds keep a hostile tree from exhausting our memory, stack
or descriptors. This is the hottest loop of a turn, which is why it avoids small function calls.
"""

import os
from collections.abc import Callable, Collection, Container
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..errors import UsageError
from ..policy.files.paths import ancestors
from .nofollow import open_folder
from .path_table import PathTable

if TYPE_CHECKING:
    from .folder_watch import FolderWatch

MAX_ENTRIES = 1_000_000
MAX_DEPTH = 64
MAX_FOLDER_PATH = 768  # characters

# What we keep of a file's status, to be indexed by the names below.
Entry = tuple[int, int, int, int, int, int, int]
MODE, SIZE, MTIME, CTIME, INODE, LINKS, DEVICE = range(7)

entry_of: Callable[[os.stat_result], Entry] = attrgetter(
    "st_mode", "st_size", "st_mtime_ns", "st_ctime_ns", "st_ino", "st_nlink", "st_dev"
)

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Earlier(NamedTuple):
    """An earlier walk's entries, and the only folders whose contents can have changed since."""

    entries: PathTable[Entry]
    suspects: Collection[str]


def walk(
    root: Path,
    skip: Container[str] = (),
    closes: Callable[[str, Collection[str]], bool] | None = None,
    *,
    earlier: Earlier | None = None,
    like: PathTable[Entry] | None = None,
    watch: "FolderWatch | None" = None,
    most: int | None = None,
    on_folder: Callable[[], None] | None = None,
) -> tuple[PathTable[Entry], set[str]]:
    """Every entry, parents first, and the folders that could not be looked into.

    A folder is listed but not entered if it is in `skip`, or if `closes(path, its names)` says so.
    With `earlier`, only the suspects, the folders above them and changed folders are entered.
    `like` changes no result: it is a listing whose memory is shared where it is the same.
    Raises UsageError past `most` entries, or if `root` itself cannot be listed.
    """
    entries: PathTable[Entry] = earlier.entries.copy() if earlier else PathTable()
    opaque: set[str] = set()
    suspects = earlier.suspects if earlier else ()
    due = {step for folder in suspects for step in (*ancestors(folder), folder)}
    room = (most or MAX_ENTRIES) - len(entries)
    lstat = os.lstat

    def visit(parent: int, name: str, path: str, depth: int) -> None:
        nonlocal room
        descriptor = os.open(name, _FOLDER, dir_fd=parent)
        try:
            if watch:
                watch.add(path, descriptor)
            if on_folder:
                on_folder()
            names = os.listdir(descriptor)
            if closes and path and closes(path, names):
                if watch:
                    watch.leave_out(path)
                return empty(path)
            before = entries.in_folder(path) if earlier else {}
            room -= len(names) - len(before)
            if room < 0:
                raise _too_large(root, most or MAX_ENTRIES)
            found = {}
            for name in names:
                try:
                    found[name] = entry_of(lstat(name, dir_fd=descriptor))
                except FileNotFoundError:
                    continue
            entries.set_folder(path, found, like)
            prefix, folders = f"{path}/" if path else "", _folders_among(found)
            for name in set(_folders_among(before)).difference(folders):
                empty(prefix + name)
            for name in folders:
                inner = prefix + name
                if inner not in skip and (inner in due or found[name] != before.get(name)):
                    enter(descriptor, name, inner, depth + 1)
        finally:
            os.close(descriptor)

    def enter(parent: int, name: str, path: str, depth: int) -> None:
        if depth <= MAX_DEPTH and len(path) <= MAX_FOLDER_PATH:
            try:
                return visit(parent, name, path, depth)
            except FileNotFoundError:
                del entries[path]
                return empty(path)
            except OSError:
                pass  # It is unreadable, or has just been swapped for a symlink.
        opaque.add(path)
        empty(path)

    def empty(folder: str) -> None:
        for path in (folder, *entries.below(folder)):
            entries.set_folder(path, {})

    try:
        with open_folder(root) as top:
            visit(top, ".", "", 0)
    except OSError as error:
        message = f"The workspace {root} cannot be listed: {error.strerror}."
        raise UsageError(
            "workspace_refused", message, "Check that it exists and that you may read it."
        ) from None
    return entries.copy(), opaque  # A copy has no unpacked writes, so threads may share it.


def _folders_among(by_name: dict[str, Entry]) -> list[str]:
    return [name for name, entry in by_name.items() if entry[MODE] & 0o170000 == 0o040000]


def _too_large(root: Path, most: int) -> UsageError:
    remedy = "Use a smaller folder, or list its bulky parts under `workspace.private`."
    return UsageError("workspace_too_large", f"{root} holds more than {most:,} files.", remedy)
