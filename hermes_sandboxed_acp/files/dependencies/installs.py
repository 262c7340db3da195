"""Takes over a dependency folder that the agent installed where the host had none.

Left in the user's folder, it would be loaded by their editor and their tests. So it becomes a
stored copy like any other. A mount needs a folder to sit on, so while a sandbox runs in the user's
real folder, an empty one stands there.
"""

import errno
import fcntl
import os
from contextlib import closing, suppress
from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG

from ...policy.files.paths import protected_kind
from .. import nofollow
from ..changes.edits import path_fault
from ..walk import MODE, walk
from .store import StoredCopy, installed_inside, make_home
from .writer import CopyWriter


def may_be_taken_over(path: str) -> bool:
    """The agent chose the path, and a later run makes a folder there on the host."""
    return not path_fault(path) and not any(map(protected_kind, path.split("/")))


def take_over(copy: StoredCopy, installed: Path, owner: tuple[int, int]) -> None:
    """Move the folder `installed` into our state, in place of `copy`. Raises OSError."""
    make_home(copy.root)
    copy.forget_listing()
    nofollow.remove_tree(copy.folder)
    # The note comes first, so that a kill never leaves the agent's work where nothing looks.
    copy.note_installed_inside()
    try:
        with nofollow.open_folder(installed.parent) as parent:
            os.rename(installed.name, copy.folder, src_dir_fd=parent)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _move_to_another_disk(installed, copy, owner)
    if not nofollow.is_folder(copy.folder):  # Another sandbox swapped it for a symlink.
        copy.folder.unlink()
        raise NotADirectoryError(errno.ENOTDIR, "it is no longer a folder")


def _move_to_another_disk(installed: Path, copy: StoredCopy, owner: tuple[int, int]) -> None:
    entries, unreadable = walk(installed)
    if unreadable:
        raise PermissionError(errno.EACCES, "a part of it is unreadable or too deep")
    copy.make(owner)
    with closing(CopyWriter(installed, copy.folder, owner)) as writer:
        for path, entry in entries.items():
            if S_ISREG(entry[MODE]) or S_ISDIR(entry[MODE]) or S_ISLNK(entry[MODE]):
                writer.put(path, entry)
    nofollow.remove_tree(installed)


class MountPoints:
    """The empty folders in the user's workspace on which such copies are mounted.

    Removing one takes its mount from every container, so the last sandbox to end does it. Those
    of a killed run go when the next one ends.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = -1

    def make(self) -> set[str]:
        """Returns the paths that have one. A folder that the user has since filled is theirs."""
        paths = installed_inside(self._root)
        if paths and self._lock < 0:
            self._lock = os.open(make_home(self._root) / "mount-points", os.O_CREAT, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_SH)
        for path in paths:
            # The folder above it may be gone, as on another branch.
            with suppress(OSError), nofollow.open_folder((self._root / path).parent) as parent:
                os.mkdir(Path(path).name, dir_fd=parent)
        return {path for path in paths if not nofollow.names_in(self._root / path)}

    def close(self) -> None:
        if self._lock < 0:
            return
        with suppress(BlockingIOError):
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in installed_inside(self._root):
                with suppress(OSError), nofollow.open_folder((self._root / path).parent) as parent:
                    os.rmdir(Path(path).name, dir_fd=parent)
        os.close(self._lock)
        self._lock = -1
