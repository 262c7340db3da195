"""Writes files of the host's dependency folder into the copy, which an agent may be changing.

No path is opened by its name. Each folder is reached from its parent's descriptor without following
a symlink, and each file is created anew, so neither a symlink nor a hard link that the agent left
can lead a write elsewhere.
"""

import fcntl
import os
import stat
from contextlib import suppress
from pathlib import Path

from .. import nofollow
from ..walk import MODE, Entry

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW
_FICLONE = 0x40049409  # Btrfs and XFS then share the blocks, until either file is written.


class CopyWriter:
    """Paths are relative to both folders. It is fastest when given one folder's files together."""

    def __init__(self, source: Path, copy: Path, owner: tuple[int, int]) -> None:
        self._source, self._copy = source, copy
        self._owner = owner if os.geteuid() == 0 else (-1, -1)
        self._can_clone = True
        self._entered: str | None = None
        self._from = self._into = -1

    def put(self, path: str, entry: Entry) -> None:
        """Make the copy's file, folder or symlink the same as the host's."""
        folder, _, name = path.rpartition("/")
        if stat.S_ISDIR(entry[MODE]):
            os.close(self._open_or_make(path))
            return
        with suppress(FileNotFoundError):  # The user's own install may still be running.
            self._enter(folder)
            if stat.S_ISLNK(entry[MODE]):
                target = os.readlink(name, dir_fd=self._from)
                self._clear(path, self._into, name)
                os.symlink(target, name, dir_fd=self._into)
                os.chown(name, *self._owner, dir_fd=self._into, follow_symlinks=False)
            else:
                self._put_file(path, name)

    def remove(self, path: str) -> None:
        """Remove a path with all that is in it, if the copy still has it."""
        self.close()
        for folder in reversed((self._copy / path).parents[: path.count("/") + 1]):
            nofollow.open_up(folder)
        nofollow.remove_tree(self._copy / path)

    def close(self) -> None:
        for descriptor in (self._from, self._into):
            if descriptor >= 0:
                os.close(descriptor)
        self._entered, self._from, self._into = None, -1, -1

    def _put_file(self, path: str, name: str) -> None:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(name, flags, dir_fd=self._from), "rb", buffering=0) as original:
            found = os.fstat(original.fileno())
            if not stat.S_ISREG(found.st_mode):
                return
            self._clear(path, self._into, name)
            with open(os.open(name, _NEW_FILE, dir_fd=self._into), "wb", buffering=0) as new:
                self._transfer(original.fileno(), new.fileno())
                os.fchown(new.fileno(), *self._owner)
                os.fchmod(new.fileno(), found.st_mode & 0o777 | 0o600)
                # Python's bytecode and the caches of bundlers are valid only for this time.
                os.utime(new.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))

    def _transfer(self, original: int, new: int) -> None:
        if self._can_clone:
            try:
                fcntl.ioctl(new, _FICLONE, original)
                return
            except OSError:
                self._can_clone = False
        while os.sendfile(new, original, None, 1 << 30):
            pass

    def _enter(self, folder: str) -> None:
        if folder != self._entered:
            self.close()
            self._from = nofollow.hold_folder(self._source / folder)
            self._into = self._open_or_make(folder)
            self._entered = folder

    def _open_or_make(self, folder: str) -> int:
        """A descriptor of this folder of the copy. Whatever else is in its way is replaced."""
        here, reached = nofollow.hold_folder(self._copy), ""
        for name in filter(None, folder.split("/")):
            reached = f"{reached}/{name}" if reached else name
            try:
                inner = self._step(reached, here, name)
            finally:
                os.close(here)
            here = inner
        return here

    def _step(self, path: str, parent: int, name: str) -> int:
        try:
            mode = os.lstat(name, dir_fd=parent).st_mode
        except FileNotFoundError:
            mode = 0
        if not stat.S_ISDIR(mode):
            self._clear(path, parent, name)
            os.mkdir(name, dir_fd=parent)
            os.chown(name, *self._owner, dir_fd=parent, follow_symlinks=False)
        elif mode & 0o700 != 0o700:
            nofollow.open_up(self._copy / path)
        return os.open(name, _FOLDER, dir_fd=parent)

    def _clear(self, path: str, parent: int, name: str) -> None:
        try:
            os.unlink(name, dir_fd=parent)
        except FileNotFoundError:
            pass
        except IsADirectoryError:
            nofollow.remove_tree(self._copy / path)
