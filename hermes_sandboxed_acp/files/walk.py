"""Lists a tree that a container may be changing, by descriptor, so that no symlink is followed."""

import os
from collections.abc import Callable, Collection, Container
from pathlib import Path

from ..errors import UsageError
from .nofollow import open_folder

MAX_ENTRIES = 1_000_000
MAX_DEPTH = 64
MAX_FOLDER_PATH = 768  # characters

# A plain tuple, because a turn makes two of them for every file.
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
                except OSError:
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
