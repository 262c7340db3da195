"""What a review is made of, and the bounds on it."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

MAX_FILE_BYTES = 64 << 20
MAX_REVIEW_BYTES = 512 << 20
MAX_EDITS = 20_000
MAX_PATH_BYTES = 1024
MAX_NAME_BYTES = 255
DRAFT_PREFIX = ".acp-sandbox-draft-"

TOO_LARGE = f"it is larger than {MAX_FILE_BYTES >> 20} MiB"
HOLDS_CREDENTIAL = "it holds a credential"

# What macOS leaves out of a name, and the other spellings that Windows file systems have for `.git`.
_IGNORED_BY_HFS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_GIT_NAME = re.compile(r"(?i)(?:^|[/\\])(?:\.git|git~1)[. ]*(?:\Z|[/\\:])")

Read = Callable[[str], bytes]  # a digest's content


class Entry(NamedTuple):
    kind: Literal["file", "link", "folder"]
    mode: int = 0  # a file's permission bits
    digest: str = ""  # of a file's content or a link's target
    size: int = 0


FOLDER = Entry("folder")


@dataclass(frozen=True)
class Edit:
    before: Entry | None
    after: Entry | None
    host_executable: str = ""  # why the host may run it

    @property
    def change(self) -> Literal["created", "modified", "deleted"] | None:
        """As the change report has it, which does not list folders."""
        if has_content(self.before):
            return "modified" if has_content(self.after) else "deleted"
        return "created" if has_content(self.after) else None


def has_content(entry: Entry | None) -> bool:
    return entry is not None and entry.kind != "folder"


def content_of(entry: Entry | None, read: Read) -> bytes:
    return read(entry.digest) if entry and has_content(entry) else b""


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_entry(mode: int, digest: str, size: int) -> Entry:
    """Without setuid, setgid and sticky bits, and readable by its owner so that it can be checked again."""
    return Entry("file", mode & 0o777 | 0o400, digest, size)


def link_entry(target: bytes) -> Entry:
    return Entry("link", 0, digest_of(target), len(target))


def parents(path: str) -> Iterator[str]:
    """Nearest first, without the workspace itself."""
    while path := path.rpartition("/")[0]:
        yield path


def path_fault(path: str) -> str:
    """Why no change may have this path, whatever the policy. Empty if one may."""
    try:
        encoded = os.fsencode(path)
    except UnicodeError:
        return "it is not a file name"
    names = encoded.split(b"/")
    if b"\0" in encoded or os.fsdecode(encoded) != path or {b"", b".", b".."}.intersection(names):
        return "it is not a plain path inside the workspace"
    if len(encoded) > MAX_PATH_BYTES or max(map(len, names)) > MAX_NAME_BYTES:
        return "its name is too long"
    if _GIT_NAME.search(_IGNORED_BY_HFS.sub("", path)):
        return "it is part of .git"
    if DRAFT_PREFIX in path.lower():
        return "its name is reserved for our drafts"
    return ""
