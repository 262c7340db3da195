"""Reads refs as git's `files` backend stores them, without following a link or starting git."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from stat import S_ISDIR

from ...errors import UsageError
from .. import nofollow
from ..walk import MODE, Entry, walk
from .update import HEAD, STASH, SYMBOLIC, Stash, StashEntry

BROKEN = "broken"  # It stands for the value of a ref that is there but cannot be read.

_MAX_LOOSE_REFS = 100_000
_MAX_PACKED_LINES = 1_000_000
_MAX_LIST_BYTES = 64 << 20
_MAX_NAME_BYTES = 1000
_MAX_STASH_MESSAGE = 1000
# What git-check-ref-format(1) forbids.
_BAD_NAME = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(?:/|\Z)|[/.]\Z")
_OWN_PREFIXES = ("refs/bisect/", "refs/rewritten/", "refs/worktree/")


class BadRefs(ValueError):
    pass


def name_fault(ref: str) -> str:
    """Why a branch or tag with this full name may not be made on the host. Empty if it may."""
    short = ref.split("/", 2)[-1]
    parts = os.fsencode(ref).split(b"/")
    if _BAD_NAME.search(ref) or not ref.isprintable():
        return "its name is not one that git allows, or cannot be shown"
    if len(b"/".join(parts)) > _MAX_NAME_BYTES or max(map(len, parts)) > 200:
        return "its name is too long"
    if short.startswith("-"):
        return "it is named like an option"
    # Git would take such a name for something else, or something else for it.
    special = r"@|(?:\w+_)?HEAD|refs/.*|[0-9a-f]{40}|[0-9a-f]{64}"
    return "it is named like another ref or a commit" if re.fullmatch(special, short) else ""


def is_shared(ref: str, value: str) -> bool:
    """False for a ref that git ignores as broken, or that only one worktree has."""
    return not (value == BROKEN or _BAD_NAME.search(ref) or ref.startswith(_OWN_PREFIXES))


def listing(folder: Path) -> Mapping[str, Entry]:
    """All that is below `folder`. Raises BadRefs if any of it cannot be seen."""
    try:
        entries, opaque = walk(folder)
    except UsageError:
        raise BadRefs(f"its folder `{folder.name}` cannot be listed") from None
    if opaque or len(entries) > _MAX_LOOSE_REFS:
        raise BadRefs(f"its folder `{folder.name}` cannot be listed in full")
    return entries


def read_value(file: Path, id_length: int) -> str:
    """An id, `ref: NAME`, BROKEN, or nothing if there is no such file."""
    content = nofollow.read_file(file, 2 * _MAX_NAME_BYTES)
    if content is None:
        return BROKEN if nofollow.status(file) else ""
    value = os.fsdecode(content).rstrip()
    sound = re.fullmatch(rf"(?!0+\Z)[0-9a-f]{{{id_length}}}|{SYMBOLIC}refs/\S+", value, re.ASCII)
    return value if sound else BROKEN


def read_refs(own: Path, common: Path, id_length: int) -> dict[str, str]:
    """HEAD and every ref. Loose ones are read first, as git does, in case they are being packed."""
    loose = {HEAD: read_value(own / HEAD, id_length)}
    for path, entry in listing(common / "refs").items():
        if not (S_ISDIR(entry[MODE]) or path.endswith(".lock") or "/." in f"/{path}"):
            loose[f"refs/{path}"] = read_value(common / "refs" / path, id_length)
    refs = _packed(common / "packed-refs", id_length)
    return refs | {name: value for name, value in loose.items() if value}


def read_stash(common: Path, top: str, id_length: int) -> Stash:
    """The stash is the reflog of one ref, whose value is `top`."""
    if not top:
        return ()
    log = os.fsdecode(nofollow.read_file(common / "logs" / STASH, _MAX_LIST_BYTES) or b"")
    row = rf"^[0-9a-f]{{{id_length}}} ([0-9a-f]{{{id_length}}}) [^\t\n]*\t?(.*)$"
    entries = [stash_entry(*found) for found in re.findall(row, log, re.MULTILINE)]
    if not entries or entries[-1].commit != top:
        entries.append(StashEntry(top, ""))
    return tuple(reversed(entries))


def stash_entry(commit: str, message: str) -> StashEntry:
    """The message is made what git would store, so that it is the same when it is read back."""
    words = re.findall(r"[^\0 \t\r\n]+", message[:_MAX_STASH_MESSAGE])
    return StashEntry(commit, " ".join(words))


def _packed(file: Path, id_length: int) -> dict[str, str]:
    content = nofollow.read_file(file, _MAX_LIST_BYTES)
    if content is None and nofollow.status(file) is None:
        return {}
    if (
        content is None
        or content[-1:] not in (b"", b"\n")
        or content.count(b"\n") > _MAX_PACKED_LINES
    ):
        raise BadRefs("its file `packed-refs` cannot be read")
    refs, row = {}, re.compile(rf"([0-9a-f]{{{id_length}}}) (refs/.+)")
    for line in os.fsdecode(content).split("\n")[:-1]:
        if found := row.fullmatch(line):
            refs[found[2]] = found[1]
        elif not line.startswith(("#", "^")):
            raise BadRefs("its file `packed-refs` is damaged")
    return refs
