"""File contents by digest: the user's files as the agent got them, and each version that came back.

So a diff has both sides even after the user has edited on. The user's files are kept for the next
run where that can be done. All else, which may hold a credential, lies in a nameless file.
"""

import contextlib
from collections.abc import Iterable, Iterator

from .kept_contents import KeptContents, short
from .scratch_contents import ScratchContents


class ContentStore:
    """One content is written at a time, with `add`, or with `begin`, `append` and `finish`."""

    def __init__(self, kept: KeptContents | None = None) -> None:
        self._kept, self._scratch = kept, ScratchContents()
        self.is_keeping = bool(kept)  # It is unset after a failure, such as a full disk.

    def __contains__(self, digest: str) -> bool:
        return digest in self._scratch or bool(self._kept and digest in self._kept)

    @property
    def unkept_bytes(self) -> int:
        return self._scratch.size

    def add_users_file(self, chunks: Iterable[bytes]) -> tuple[str, int]:
        """As `add`. It may raise StoreFailed, and so may the `commit` that must follow."""
        if self._kept and self.is_keeping:
            return self._kept.add(chunks)
        return self._scratch.add(chunks)

    def commit(self) -> None:
        if self._kept and self.is_keeping:
            self._kept.commit()

    def add(self, chunks: Iterable[bytes]) -> tuple[str, int]:
        """Stores a content, and returns its digest and size."""
        return self._scratch.add(chunks)

    def begin(self) -> None:
        self._scratch.begin()

    def append(self, chunk: bytes) -> None:
        self._scratch.append(chunk)

    def finish(self) -> tuple[str, int]:
        return self._scratch.finish()

    def chunks(self, digest: str) -> Iterator[bytes]:
        if self._kept and digest not in self._scratch:
            return self._kept.chunks(digest)
        return self._scratch.chunks(digest)

    def read(self, digest: str) -> bytes:
        return b"".join(self.chunks(digest))

    def keep_only(self, digests: Iterable[str]) -> None:
        """Frees the room of all other contents. What is kept goes only with the next `commit`."""
        in_use = set(map(short, digests))
        staying = [digest for digest in self._scratch if short(digest) in in_use]
        if len(staying) < len(self._scratch):
            smaller = ScratchContents()
            with contextlib.suppress(OSError):  # Without room for both, the old one must do.
                for digest in staying:
                    smaller.add(self._scratch.chunks(digest))
                self._scratch, smaller = smaller, self._scratch
            smaller.close()
        if self._kept and self.is_keeping:
            self._kept.keep_only(in_use)

    def close(self) -> None:
        self._scratch.close()
