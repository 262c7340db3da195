"""Lists a tree that a container may be changing, without following a symlink.

Each folder is opened relative to its parent's descriptor, so swapping one for a symlink in the
middle of the walk leads nowhere. The bounds keep a hostile tree from exhausting our memory, stack
or descriptors. This is the hottest loop of a turn, which is why it avoids small function calls.
"""

import os
from collections.abc import Callable, Collection, Container
from pathlib import Path

from ..errors import UsageError
from .nofollow import open_folder

MAX_ENTRIES = 1_000_000
MAX_DEPTH = 64
MAX_FOLDER_PATH = 768  # characters

# What we keep of a file's status, to be indexed by the names below. It is a plain tuple and not a
# named one, because a turn makes two of them for every file.
Entry = tuple[int, int, int, int, int, int, int]
MODE, SIZE, MTIME, CTIME, INODE, LINKS, DEVICE = range(7)

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def entry_of(s: os.stat_result) -> Entry:
    return (s.st_mode, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino, s.st_nlink, s.st_dev)


def walk(
    root: Path,
    skip: Container[str] = (),
    closes: Callable[[str, Collection[str]], bool] | None = None,
) -> tuple[dict[str, Entry], set[str]]:
    """Every entry, parents first, and the folders that could not be looked into.

    A folder is listed but not entered if it is in `skip`, or if `closes(path, its names)` says so.
    Raises UsageError if the tree has too many entries, or if `root` itself cannot be listed.
    """
    entries: dict[str, Entry] = {}
    opaque: set[str] = set()
    lstat = os.lstat

    def visit(parent: int, name: str, path: str, depth: int) -> None:
        descriptor = os.open(name, _FOLDER, dir_fd=parent)
        try:
            names = os.listdir(descriptor)
            if closes and path and closes(path, names):
                return
            if len(entries) + len(names) > MAX_ENTRIES:
                remedy = "Use a smaller folder, or list its bulky parts under `workspace.private`."
                raise UsageError(
                    "workspace_too_large", f"{root} holds more than {MAX_ENTRIES:,} files.", remedy
                )
            prefix = f"{path}/" if path else ""
            for name in names:
                try:
                    s = lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
                inner, mode = prefix + name, s.st_mode
                # This is `entry_of`, and the test after it is `S_ISDIR`, both written out.
                entries[inner] = (
                    mode,
                    s.st_size,
                    s.st_mtime_ns,
                    s.st_ctime_ns,
                    s.st_ino,
                    s.st_nlink,
                    s.st_dev,
                )
                if mode & 0o170000 != 0o040000 or inner in skip:
                    continue
                if depth >= MAX_DEPTH or len(inner) > MAX_FOLDER_PATH:
                    opaque.add(inner)
                    continue
                try:
                    visit(descriptor, name, inner, depth + 1)
                except FileNotFoundError:
                    del entries[inner]
                except OSError:  # It is unreadable, or has just been swapped for a symlink.
                    opaque.add(inner)
        finally:
            os.close(descriptor)

    try:
        with open_folder(root) as top:
            visit(top, ".", "", 0)
    except OSError as error:
        message = f"The workspace {root} cannot be listed: {error.strerror}."
        raise UsageError(
            "workspace_refused", message, "Check that it exists and that you may read it."
        ) from None
    return entries, opaque
