"""A folder in our state for the files that one sandbox mounts, such as its masks.

Its owner holds an flock on it, which the kernel releases however the owner ends. Making a new one
removes every other that can be locked, so a killed run leaves nothing behind for long.
"""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from ..state import state_folder


class Staging:
    def __init__(self) -> None:
        parent = state_folder("staging")
        parent_lock = os.open(parent, os.O_RDONLY)
        try:
            # This keeps another run from sweeping between our folder's creation and its lock.
            fcntl.flock(parent_lock, fcntl.LOCK_EX)
            _sweep(parent)
            self.folder = Path(tempfile.mkdtemp(dir=parent))
            self._lock = os.open(self.folder, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        finally:
            os.close(parent_lock)

    def file(self, name: str, content: bytes = b"", mode: int = 0o644) -> Path:
        """Write a file, with the folders above it, that the container's user can read."""
        path = self.folder / name
        make_readable_folder(path.parent)
        path.write_bytes(content)
        path.chmod(mode)
        return path

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        os.close(self._lock)


def make_readable_folder(path: Path) -> Path:
    """Make a folder that the container's user can read, whatever the umask is.

    Other users of the host cannot reach it, because the staging folder above it is private.
    """
    if not path.is_dir():
        make_readable_folder(path.parent)
        path.mkdir()
        path.chmod(0o755)
    return path


def _sweep(parent: Path) -> None:
    """Remove the folders whose owners are gone. Locking a live one's fails, and it stays."""
    for name in os.listdir(parent):
        with suppress(OSError):
            descriptor = os.open(parent / name, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(parent / name)
            finally:
                os.close(descriptor)
