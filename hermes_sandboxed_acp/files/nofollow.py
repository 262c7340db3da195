"""Opens files that a container may be swapping for symlinks at this very moment.

If we opened `project/a/b` by its path, the agent could first replace `a` with a link to the user's
home, and we would read or chmod a file there. O_NOFOLLOW guards only the last name. So each
function here walks down from `/` one name at a time, holding each folder by its descriptor.

Paths are absolute, and a symlink at any step makes the call fail.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

# Such a descriptor needs no read permission and opens no device. Only Linux has the flag.
_HANDLE_ONLY = getattr(os, "O_PATH", 0)
# Without O_NONBLOCK, opening a FIFO would wait for a writer for ever.
_SAFELY = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def hold_folder(path: Path) -> int:
    """A descriptor to use as `dir_fd`, for the caller to close."""
    descriptor = os.open("/", _SAFELY | _HANDLE_ONLY)
    for name in path.parts[1:]:
        try:
            inner = os.open(name, _SAFELY | _HANDLE_ONLY | os.O_DIRECTORY, dir_fd=descriptor)
        finally:
            os.close(descriptor)
        descriptor = inner
    return descriptor


@contextmanager
def open_folder(path: Path) -> Iterator[int]:
    """`hold_folder` for the length of a `with` block."""
    descriptor = hold_folder(path)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def status(path: Path) -> os.stat_result | None:
    """Like `os.lstat`, but None if the path cannot be reached."""
    try:
        with open_folder(path.parent) as parent:
            return os.stat(path.name, dir_fd=parent, follow_symlinks=False)
    except (OSError, ValueError):
        return None


def is_folder(path: Path) -> bool:
    return (found := status(path)) is not None and stat.S_ISDIR(found.st_mode)


def names_in(path: Path) -> list[str]:
    """The names in a folder, or none if it cannot be opened."""
    try:
        with open_folder(path) as folder:
            readable = os.open(".", _SAFELY, dir_fd=folder)
    except OSError:
        return []
    try:
        return os.listdir(readable)
    finally:
        os.close(readable)


def link_target(path: Path) -> str | None:
    """The text of a symlink, or None if it is not one."""
    try:
        with open_folder(path.parent) as parent:
            return os.readlink(path.name, dir_fd=parent)
    except (OSError, ValueError):
        return None


def read_file(path: Path, limit: int, *, truncate: bool = False) -> bytes | None:
    """The content of a readable regular file, or else None.

    A file of more than `limit` bytes gives None too, or its beginning if `truncate` is set.
    """
    try:
        with open_folder(path.parent) as parent:
            if not stat.S_ISREG(os.lstat(path.name, dir_fd=parent).st_mode):
                return None  # Merely opening a device can have an effect.
            descriptor = os.open(path.name, _SAFELY, dir_fd=parent)
    except (OSError, ValueError):
        return None
    try:
        found = os.fstat(descriptor)  # It may have been swapped since the check above.
        if not stat.S_ISREG(found.st_mode) or (found.st_size > limit and not truncate):
            return None
        with open(descriptor, "rb", closefd=False) as file:
            return file.read(min(found.st_size, limit))
    finally:
        os.close(descriptor)


def clear_set_id(path: Path) -> bool:
    """Drop the setuid and setgid bits. False if they may still be there."""
    return _change_mode(path, lambda mode: mode & 0o1777)


def open_up(path: Path) -> bool:
    """Let the owner list and change a folder again, whatever mode an agent gave it."""
    return _change_mode(path, lambda mode: mode & 0o777 | 0o700)


def remove_tree(path: Path) -> None:
    """Like `rm -rf`, whatever the modes and however deep the tree is. Raises OSError."""
    if not (found := status(path)):
        return
    with open_folder(path.parent) as parent:
        if not stat.S_ISDIR(found.st_mode):
            os.unlink(path.name, dir_fd=parent)
            return
        open_up(path)
        with _listable(parent, path.name) as top:
            # Each inner folder moves to the top, so that neither paths nor descriptors pile up.
            folders = _hoist_folders(path, top, top)
            while folders:
                name = folders.pop()
                with _listable(top, name) as folder:
                    folders += _hoist_folders(path / name, folder, top)
                os.rmdir(name, dir_fd=top)
        os.rmdir(path.name, dir_fd=parent)


def _hoist_folders(path: Path, folder: int, top: int) -> list[str]:
    """Deletes the files of a folder, moves its folders into `top`, and returns their new names."""
    moved = []
    for name in os.listdir(folder):
        mode = os.lstat(name, dir_fd=folder).st_mode
        if not stat.S_ISDIR(mode):
            os.unlink(name, dir_fd=folder)
            continue
        if mode & 0o700 != 0o700:
            open_up(path / name)
        moved.append(os.urandom(8).hex())
        os.rename(name, moved[-1], src_dir_fd=folder, dst_dir_fd=top)
    return moved


@contextmanager
def _listable(parent: int, name: str) -> Iterator[int]:
    descriptor = os.open(name, _SAFELY | os.O_DIRECTORY, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _change_mode(path: Path, new_mode: Callable[[int], int]) -> bool:
    try:
        with open_folder(path.parent) as parent:
            descriptor = os.open(path.name, _SAFELY | _HANDLE_ONLY, dir_fd=parent)
        try:
            mode = os.fstat(descriptor).st_mode
            if stat.S_ISLNK(mode):
                return False
            # An O_PATH descriptor cannot be given to fchmod, but its name under /proc can.
            os.chmod(f"/proc/self/fd/{descriptor}" if _HANDLE_ONLY else descriptor, new_mode(mode))
        finally:
            os.close(descriptor)
    except OSError:
        return False
    return True
