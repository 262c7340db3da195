"""Writes into a private git directory, in which an agent may be at work at this very moment.

Any name in there may be a symlink to one of the user's files. So each folder is reached through
`nofollow`, and a file is never opened for writing: it is made under a new name and renamed.
That new name is git's own `NAME.lock`, so we and the agent's git also keep out of each other's way.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import nofollow
from ..walk import MODE, Entry, entry_of, walk

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW


class Lock:
    """Git's lock on one file. Unless it is committed, the file stays as it is."""

    def __init__(self, parent: int, name: str, descriptor: int) -> None:
        self._parent, self._name, self._descriptor = parent, name, descriptor
        self.is_held = True

    def commit(self, content: bytes | None, modified_ns: int | None = None) -> None:
        """None deletes the file."""
        if content is None:
            with suppress(FileNotFoundError):
                os.unlink(self._name, dir_fd=self._parent)
            return
        with open(self._descriptor, "wb", closefd=False) as file:
            file.write(content)
        if modified_ns is not None:
            os.utime(self._descriptor, ns=(modified_ns, modified_ns))
        with suppress(OSError):  # Git leaves an empty folder where `a/b` was, and `a` may be next.
            os.rmdir(self._name, dir_fd=self._parent)
        os.rename(
            f"{self._name}.lock", self._name, src_dir_fd=self._parent, dst_dir_fd=self._parent
        )
        self.is_held = False


class PrivateFiles:
    """Names are relative to `folder`. What is made belongs to `owner`, the container's user.

    A method raises OSError if something is in its way, such as a lock that the agent's git holds.
    """

    def __init__(self, folder: Path, owner: tuple[int, int]) -> None:
        self.folder, self._owner = folder, owner

    def read(self, name: str, limit: int) -> bytes | None:
        return nofollow.read_file(self.folder / name, limit)

    def write(self, name: str, content: bytes | None, modified_ns: int | None = None) -> None:
        """None deletes the file."""
        with self.locked(name) as lock:
            lock.commit(content, modified_ns)

    def identity(self, name: str) -> Entry | None:
        """A value that changes whenever the file does."""
        found = nofollow.status(self.folder / name)
        return entry_of(found) if found else None

    def check_unlocked(self, *names: str) -> None:
        if any(self.identity(f"{name}.lock") for name in names):
            raise FileExistsError("the agent's git is at work")

    @contextmanager
    def locked(self, name: str) -> Iterator[Lock]:
        if {"", ".", ".."}.intersection(name.split("/")):
            raise OSError(f"{name!r} is not a plain path")
        folder, _, last = name.rpartition("/")
        with self.opened(folder) as parent:
            descriptor = os.open(f"{last}.lock", _NEW_FILE, 0o644, dir_fd=parent)
            lock = Lock(parent, last, descriptor)
            try:
                if os.geteuid() == 0:
                    os.fchown(descriptor, *self._owner)
                yield lock
            finally:
                os.close(descriptor)
                if lock.is_held:
                    with suppress(OSError):
                        os.unlink(f"{last}.lock", dir_fd=parent)

    @contextmanager
    def opened(self, folder: str) -> Iterator[int]:
        """The descriptor of a folder, which is made if need be."""
        path = self.folder / folder
        try:
            descriptor = nofollow.hold_folder(path)
        except FileNotFoundError:
            above = folder.rpartition("/")[0]
            with self.opened(above) if folder else nofollow.open_folder(path.parent) as parent:
                os.mkdir(path.name, 0o755, dir_fd=parent)
                if os.geteuid() == 0:
                    os.chown(path.name, *self._owner, dir_fd=parent, follow_symlinks=False)
            descriptor = nofollow.hold_folder(path)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def start_afresh(self) -> None:
        nofollow.remove_tree(self.folder)
        with self.opened(""):
            pass

    def keep_only(self, is_kept: Callable[[str], bool]) -> None:
        """Removes all but the regular files that `is_kept` names, and the folders around them."""
        nofollow.open_up(self.folder)
        entries, unlisted = walk(self.folder)
        kept = {path for path, e in entries.items() if stat.S_ISREG(e[MODE]) and is_kept(path)}
        for path, entry in entries.items():
            if stat.S_ISDIR(entry[MODE]) and path not in unlisted:
                nofollow.open_up(self.folder / path)
            elif path not in kept:
                nofollow.remove_tree(self.folder / path)
        for path in reversed(list(entries)):
            if stat.S_ISDIR(entries[path][MODE]):
                with suppress(OSError), nofollow.open_folder((self.folder / path).parent) as parent:
                    os.rmdir(path.rpartition("/")[2], dir_fd=parent)
