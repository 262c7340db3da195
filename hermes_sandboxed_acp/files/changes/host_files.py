"""Reads the user's files by paths relative to the workspace, and follows no symlink on the way.

Unlike `nofollow.py`, these functions raise for a file that cannot be read. Taking such a file for
an absent one would let `apply` write over it.
"""

import contextlib
import errno
import hashlib
import io
import os
import stat
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from ..nofollow import hold_folder
from .edits import FOLDER, Entry, file_entry, link_entry

_MISSING = -1
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

# This equals nothing that a review holds, so a socket or a device is always a conflict.
SPECIAL = Entry("file", digest="a socket, pipe or device")


# Within `reusing_folders`, the folder that was opened last, with its descriptor.
_latest: ContextVar[dict[tuple[Path, str], int] | None] = ContextVar("latest_folder", default=None)


@contextlib.contextmanager
def reusing_folders() -> Iterator[None]:
    """For work on many files, of which most lie in the same folder as the one before.

    A folder is changed only through its parent, so our own writes never outdate the one held.
    """
    latest: dict[tuple[Path, str], int] = {}
    token = _latest.set(latest)
    try:
        yield
    finally:
        _latest.reset(token)
        _let_go(latest)


def _hold(root: Path, folder: str) -> int:
    if (latest := _latest.get()) is None:
        return hold_folder(root / folder)
    if (root, folder) not in latest:
        _let_go(latest)
        try:
            latest[root, folder] = hold_folder(root / folder)
        except FileNotFoundError:
            latest[root, folder] = _MISSING
    if (descriptor := latest[root, folder]) == _MISSING:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), folder)
    return os.dup(descriptor)


def _let_go(latest: dict[tuple[Path, str], int]) -> None:
    if latest and (descriptor := latest.popitem()[1]) != _MISSING:
        os.close(descriptor)


@contextlib.contextmanager
def opened_folder(root: Path, path: str) -> Iterator[int]:
    """A descriptor of the folder which, unlike that of `open_folder`, can be listed."""
    with located(root, f"{path}/.") as (handle, _):
        descriptor = os.open(".", os.O_RDONLY, dir_fd=handle)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def located(root: Path, path: str) -> Iterator[tuple[int, str]]:
    """The open folder that holds `path`, and its name there."""
    parent, _, name = path.rpartition("/")
    descriptor = _hold(root, parent)
    try:
        yield descriptor, name
    finally:
        os.close(descriptor)


def status_of(root: Path, path: str) -> os.stat_result | None:
    folder, _, name = path.rpartition("/")
    try:
        parent = _hold(root, folder)
        try:
            return os.lstat(name, dir_fd=parent)
        finally:
            os.close(parent)
    except OSError as error:
        if error.errno in _NOT_THERE:
            return None
        raise


def open_file(root: Path, path: str) -> io.BufferedReader:
    """Opens only a regular file. It does not block if a pipe has taken that file's place."""
    with located(root, path) as (parent, name):
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file", path)
    return open(descriptor, "rb")


def link_target(root: Path, path: str) -> bytes:
    with located(root, path) as (parent, name):
        return os.fsencode(os.readlink(name, dir_fd=parent))


def entry_at(root: Path, path: str) -> Entry | None:
    """What the path holds now, in the form that an edit's `before` is compared with."""
    status = status_of(root, path)
    if status is None:
        return None
    if stat.S_ISDIR(status.st_mode):
        return FOLDER
    if stat.S_ISLNK(status.st_mode):
        return link_entry(link_target(root, path))
    if not stat.S_ISREG(status.st_mode):
        return SPECIAL
    with open_file(root, path) as file:
        return file_entry(
            status.st_mode, hashlib.file_digest(file, "sha256").hexdigest(), status.st_size
        )


def names_in(root: Path, path: str) -> list[str]:
    with opened_folder(root, path) as descriptor:
        return os.listdir(descriptor)
