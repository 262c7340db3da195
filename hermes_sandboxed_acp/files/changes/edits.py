"""The types that a review is made of, its limits, and the paths that no change may have."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...policy.files.names import fold

# A file within this limit may be held in memory whole. Larger ones are only ever streamed.
MAX_FILE_BYTES = 64 << 20
MAX_REVIEW_BYTES = 512 << 20
MAX_EDITS = 20_000
MAX_PATHS = 300_000  # A copy or a patch has at most this many paths, with those that only move.
MAX_PATH_BYTES = 1024
MAX_NAME_BYTES = 255
CHUNK = 1 << 20

# `apply` writes each new file under such a name first, and then renames it into place.
DRAFT_PREFIX = ".acp-sandbox-draft-"

TOO_LARGE = f"it is larger than {MAX_FILE_BYTES >> 20} MiB"
TOO_MUCH = f"a review holds at most {MAX_EDITS:,} paths and {MAX_REVIEW_BYTES >> 20} MiB"
HOLDS_CREDENTIAL = "it holds a credential"
NOT_A_NAME = "it is not a file name"
NOT_A_PLAIN_PATH = "it is not a plain path inside the workspace"

# This is matched against the folded path. Windows also ends a name at `\` or `:`.
_GIT_NAME = re.compile(r"(?:^|[/\\])(?:\.git|git~1)[. ]*(?:\Z|[/\\:])")

# Contents are named by their SHA-256. These give the content of a digest, whole or in pieces.
Read = Callable[[str], bytes]
Chunks = Callable[[str], Iterable[bytes]]


class Entry(NamedTuple):
    """What one path holds. The content of a symlink is its target, and a folder has none."""

    kind: Literal["file", "link", "folder"]
    mode: int = 0  # Only a file has permission bits here.
    digest: str = ""
    size: int = 0


FOLDER = Entry("folder")


@dataclass(frozen=True)
class Edit:
    """One path's change. A side is None where the path does not exist."""

    before: Entry | None
    after: Entry | None
    host_executable: str = ""  # This says why the host may run it, and is empty otherwise.

    @property
    def change(self) -> Literal["created", "modified", "deleted"] | None:
        """The word for it in a change report, or None if only a folder came or went."""
        if has_content(self.before):
            return "modified" if has_content(self.after) else "deleted"
        return "created" if has_content(self.after) else None


def has_content(entry: Entry | None) -> bool:
    return entry is not None and entry.kind != "folder"


def content_of(entry: Entry | None, read: Read) -> bytes:
    return read(entry.digest) if entry and has_content(entry) else b""


def reader(chunks: Chunks) -> Read:
    return lambda digest: b"".join(chunks(digest))


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_entry(mode: int, digest: str, size: int) -> Entry:
    """Drops the setuid, setgid and sticky bits.

    The owner may always read the file, because a second `apply` has to compare it.
    """
    return Entry("file", mode & 0o777 | 0o400, digest, size)


def link_entry(target: bytes) -> Entry:
    return Entry("link", 0, digest_of(target), len(target))


def parents(path: str) -> Iterator[str]:
    """The folders above a path, nearest first: "a/b/c" gives "a/b" and "a"."""
    while path := path.rpartition("/")[0]:
        yield path


def path_fault(path: str) -> str:
    """Why no change may have this path, whatever the policy. It is empty if one may."""
    try:
        encoded = os.fsencode(path)
    except UnicodeError:
        return NOT_A_NAME
    names = encoded.split(b"/")
    if b"\0" in encoded or os.fsdecode(encoded) != path or {b"", b".", b".."}.intersection(names):
        return NOT_A_PLAIN_PATH
    if len(encoded) > MAX_PATH_BYTES or max(map(len, names)) > MAX_NAME_BYTES:
        return "its name is too long"
    folded = fold(path)
    if _GIT_NAME.search(folded):
        return "it is part of .git"
    if DRAFT_PREFIX in folded:
        return "its name is reserved for our drafts"
    return ""


def batched(parts: Iterable[bytes]) -> Iterator[bytes]:
    """Joins small parts into pieces of at least a chunk. The last piece may be empty."""
    batch = bytearray()
    for part in parts:
        batch += part
        if len(batch) >= CHUNK:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)
