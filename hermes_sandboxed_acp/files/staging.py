"""A folder of our own for what one sandbox mounts. Its lock dies with the process, so a later start can sweep it."""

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
        gate = os.open(parent, os.O_RDONLY)
        try:
            fcntl.flock(
                gate, fcntl.LOCK_EX
            )  # nobody sweeps between a folder's creation and its lock
            _sweep(parent)
            self.folder = Path(tempfile.mkdtemp(dir=parent))
            self._lock = os.open(self.folder, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        finally:
            os.close(gate)

    def file(self, name: str, content: bytes = b"", mode: int = 0o644) -> Path:
        path = self.folder / name
        make_readable_folder(path.parent)
        path.write_bytes(content)
        path.chmod(mode)
        return path

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        os.close(self._lock)


def make_readable_folder(path: Path) -> Path:
    """Readable by the container's user whatever the umask. The staging folder above keeps everyone else out."""
    if not path.is_dir():
        make_readable_folder(path.parent)
        path.mkdir()
        path.chmod(0o755)
    return path


def _sweep(parent: Path) -> None:
    for name in os.listdir(parent):
        with suppress(OSError):
            descriptor = os.open(parent / name, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(parent / name)
            finally:
                os.close(descriptor)
