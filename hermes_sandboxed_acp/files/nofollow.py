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
    folders = [path] if _is_left_as_folder(path) else []
    while folders:
        folder = folders.pop()
        for name in names_in(folder):
            if _is_left_as_folder(folder / name):
                # Each folder moves to the top, so that no path ever gets long.
                folders.append(path / os.urandom(8).hex())
                with open_folder(folder) as old, open_folder(path) as new:
                    os.rename(name, folders[-1].name, src_dir_fd=old, dst_dir_fd=new)
        if folder != path:
            _remove_empty(folder)
    if is_folder(path):
        _remove_empty(path)


def _is_left_as_folder(path: Path) -> bool:
    """Removes anything else. A folder is opened up, so that it can be emptied."""
    found = status(path)
    if found and stat.S_ISDIR(found.st_mode):
        if found.st_mode & 0o700 != 0o700:
            open_up(path)
        return True
    if found:
        with open_folder(path.parent) as parent:
            os.unlink(path.name, dir_fd=parent)
    return False


def _remove_empty(folder: Path) -> None:
    with open_folder(folder.parent) as parent:
        os.rmdir(folder.name, dir_fd=parent)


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
