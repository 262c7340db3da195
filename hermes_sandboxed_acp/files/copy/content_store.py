"""Contents by digest in one nameless file, which no crash can leave behind."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator

from ...state import state_folder

CHUNK = 1 << 20


class ContentStore:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(dir=state_folder(), buffering=0)  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        self._end = 0

    def __contains__(self, digest: str) -> bool:
        return digest in self._places

    def add(self, chunks: Iterable[bytes]) -> tuple[str, int]:
        """The content's digest and size."""
        hashed, position = hashlib.sha256(), self._end
        for chunk in chunks:
            hashed.update(chunk)
            while chunk:
                written = os.pwrite(self._file.fileno(), chunk, position)
                position, chunk = position + written, chunk[written:]
        digest, size = hashed.hexdigest(), position - self._end
        if digest not in self._places:
            self._places[digest], self._end = (self._end, size), position
        return digest, size

    def chunks(self, digest: str) -> Iterator[bytes]:
        start, size = self._places[digest]
        for offset in range(0, size, CHUNK):
            yield os.pread(self._file.fileno(), min(CHUNK, size - offset), start + offset)

    def read(self, digest: str) -> bytes:
        return b"".join(self.chunks(digest))

    def close(self) -> None:
        self._file.close()
