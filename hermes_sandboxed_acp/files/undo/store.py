"""Where one workspace's turns are kept: the folder `undo/WORKSPACE/` of our state.

    turns/      one record for each turn (record.py)
    baselines/  what each path held when it was last seen (baseline.py)
    contents/   the bytes that git does not hold, each in a file named by its SHA-256
    git/        hard links to the packs that hold the rest (held_by_git.py)

Nothing is synced: this guards against an agent and against the death of a process, not a loss of
power. A content is checked against its name when it is read.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ...state import folder_key, state_folder, state_home, write_atomically
from ..changes.edits import digest_of

FORMAT = 1
MAX_AGE_DAYS = 7

_BLOCK = 4096
_FOLDER = "undo"
_PARTS = ("turns", "baselines", "contents", "git")


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.turns, self.baselines, self.contents, self.git = (folder / part for part in _PARTS)
        self.added_bytes = 0

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold this while you change the store, or need it to stay. It dies with its holder."""
        while True:
            descriptor = os.open(state_folder(_FOLDER, self.folder.name), os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                if os.fstat(descriptor).st_nlink:  # `prune` may have removed it while we waited.
                    for part in _PARTS:
                        (self.folder / part).mkdir(mode=0o700, exist_ok=True)
                    yield
                    return
            finally:
                os.close(descriptor)

    def holds(self, digest: str, size: int) -> bool:
        try:
            return os.stat(f"{self.contents}/{digest}").st_size == size
        except FileNotFoundError:
            return False

    def add(self, digest: str, content: bytes) -> None:
        if not self.holds(digest, len(content)):
            write_atomically(self.contents / digest, content)
            self.added_bytes += len(content)

    def add_file(self, source: Path) -> str:
        """Stores a file of our own, which may be too large for memory. Returns its digest."""
        with source.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        shutil.copyfile(source, self.contents / ".draft")
        (self.contents / ".draft").replace(self.contents / digest)
        self.added_bytes += source.stat().st_size
        return digest

    def read(self, digest: str) -> bytes | None:
        """None if the content is missing or altered."""
        try:
            content = (self.contents / digest).read_bytes() if digest.isalnum() else b""
        except FileNotFoundError:
            return None
        return content if digest_of(content) == digest else None


def room_for(size: int) -> int:
    """What a copy takes on disk. This also bounds the number of files."""
    return max(size, _BLOCK)


def store_of(root: Path) -> Store:
    return Store(state_home() / _FOLDER / folder_key(root))


def all_stores() -> list[Store]:
    return [Store(folder) for folder in sorted((state_home() / _FOLDER).glob("*/"))]


def is_held(path: Path) -> bool:
    """Whether a live process has the lock of this file."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
