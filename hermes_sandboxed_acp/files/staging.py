"""A folder in our state for the files that one sandbox mounts, such as its masks.

Its owner holds an flock on it, which the kernel releases however the owner ends. A sweep removes
every one that can be locked, so a killed run leaves nothing behind for long.
"""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..state import state_folder, state_home
from . import nofollow

# The two kinds. The first is small, so making one sweeps the others. The second holds what an agent
# wrote, which may be any amount, and is swept only where no start waits for it.
STAGING, ROOMS = "staging", "rooms"


class Staging:
    def __init__(self, kind: str = STAGING) -> None:
        parent = state_folder(kind)
        if kind == STAGING:
            sweep(kind)
        with _locked(parent):
            self.folder = Path(tempfile.mkdtemp(dir=parent))
            self._lock = os.open(self.folder, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    def file(self, name: str, content: bytes = b"", mode: int = 0o644) -> Path:
        """Write a file, with the folders above it, that the container's user can read."""
        path = self.folder / name
        make_readable_folder(path.parent)
        path.write_bytes(content)
        path.chmod(mode)
        return path

    def close(self) -> None:
        with suppress(OSError):
            nofollow.remove_tree(self.folder)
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


def sweep(kind: str) -> None:
    """Remove the folders whose owners are gone. Locking a live one's fails, and it stays."""
    parent = state_home() / kind
    for name in nofollow.names_in(parent):
        with suppress(OSError), ExitStack() as held:
            with _locked(parent):
                held.enter_context(_locked(parent / name, fcntl.LOCK_NB))
            nofollow.remove_tree(parent / name)


@contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    """The lock on the parent keeps a sweep from coming between a folder's creation and its lock."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)
