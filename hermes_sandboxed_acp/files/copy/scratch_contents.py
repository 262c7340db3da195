"""File contents by digest, in a nameless file that no crash can leave behind."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from ...state import state_folder
from ..changes.edits import CHUNK
from ..changes.spare_storage import SPARE_FOLDERS, is_disk_full


class ScratchContents:
    """One content is written at a time, with `add`, or with `begin`, `append` and `finish`.

    The contents lie end to end in one range of offsets. If the state folder's disk fills up, the
    rest of that range goes on in a file on another disk.
    """

    def __init__(self) -> None:
        self._unused_folders = [state_folder(), *SPARE_FOLDERS]
        self._files: list[tuple[int, IO[bytes]]] = []  # Each comes with the offset of its start.
        self._places: dict[str, tuple[int, int]] = {}  # Each digest has an offset and a size.
        self._start = self._end = 0  # These bound the content that is being written.
        self._hashed = hashlib.sha256()

    def __contains__(self, digest: str) -> bool:
        return digest in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    @property
    def size(self) -> int:
        return self._start

    def add(self, chunks: Iterable[bytes]) -> tuple[str, int]:
        """Stores a content, and returns its digest and size."""
        self.begin()
        for chunk in chunks:
            self.append(chunk)
        return self.finish()

    def begin(self) -> None:
        """Starts a content. It takes the room of one that was unfinished or already known."""
        self._hashed = hashlib.sha256()
        self._start = self._end = max(self._start, self._files[-1][0] if self._files else 0)

    def append(self, chunk: bytes) -> None:
        self._hashed.update(chunk)
        while chunk:
            try:
                if not self._files:
                    self._go_on_in(self._unused_folders.pop(0))
                first, file = self._files[-1]
                written = os.pwrite(file.fileno(), chunk, self._end - first)
            except OSError as error:
                if not (is_disk_full(error) and self._go_on_elsewhere()):
                    raise
            else:
                self._end, chunk = self._end + written, chunk[written:]

    def finish(self) -> tuple[str, int]:
        digest, size = self._hashed.hexdigest(), self._end - self._start
        if digest not in self._places:
            self._places[digest], self._start = (self._start, size), self._end
        return digest, size

    def chunks(self, digest: str) -> Iterator[bytes]:
        offset, size = self._places[digest]
        end = offset + size
        while offset < end:
            first, file = next(pair for pair in reversed(self._files) if pair[0] <= offset)
            file_end = min((start for start, _ in self._files if start > offset), default=end)
            length = min(CHUNK, end - offset, file_end - offset)
            yield os.pread(file.fileno(), length, offset - first)
            offset += length

    def close(self) -> None:
        for _, file in self._files:
            file.close()

    def _go_on_in(self, folder: Path) -> None:
        file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._files.append((self._end, file))

    def _go_on_elsewhere(self) -> bool:
        while self._unused_folders:
            try:
                self._go_on_in(self._unused_folders.pop(0))
            except OSError:
                continue
            return True
        return False
