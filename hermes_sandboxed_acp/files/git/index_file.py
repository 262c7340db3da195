"""Reads git's index format, versions 2 to 4, as described in gitformat-index(5).

Git's own reader trusts the file, and does not even check its checksum. The agent's index is hostile
data, so it is parsed here and never shown to the host's git. Only entries are taken from it: its
stat data and its flags, which could make `git status` overlook a change, go nowhere.
"""

import hashlib
import os
import struct
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from .. import nofollow
from ..walk import MAX_ENTRIES
from .update import Index, IndexEntry

MAX_INDEX_BYTES = 256 << 20
SPARSE_FOLDER = 0o40000  # In a sparse index, an entry with this mode stands for a whole tree.

_MAX_PATH_BYTES = 4096
_EXTENDED = 0x4000
_SKIP_WORKTREE, _INTENT_TO_ADD, _ASSUME_UNCHANGED = 0x4000, 0x2000, 0x8000

# A path, its entry, and the `update-index` option that sets the flag which it has, if any.
Row = tuple[str, IndexEntry, str]


class BadIndex(ValueError):
    pass


class Contents(NamedTuple):
    """An index without its stat data. It is shared between callers, who must not change it."""

    entries: Index
    sparse_folders: dict[str, str]  # Each path ends in a slash, and has the id of its tree.
    flags: dict[str, str]  # for each path that has one, as in a `Row`


# One turn reads the user's index and the agent's several times. The key is a digest of the file.
_latest: deque[tuple[bytes, Contents]] = deque(maxlen=2)


def read_contents(folder: Path, hash_name: str) -> Contents | None:
    """The index in this git directory, or None if it has none."""
    if nofollow.status(folder / "index") is None:
        return None
    data = _read(folder / "index")
    key = hashlib.sha256(data).digest() + hash_name.encode()
    if known := dict(_latest.copy()).get(key):
        return known
    try:
        link = bytearray()
        # The link comes after the entries, so an index that may be split is held as a list.
        rows: Iterable[Row] = _parse(data, hash_name, link)
        if not any(name.startswith("sharedindex.") for name in nofollow.names_in(folder)):
            contents = _gathered(rows)
            if any(link[: hashlib.new(hash_name).digest_size]):
                raise BadIndex("its shared part is missing")
            _latest.append((key, contents))
            return contents
        rows, size = list(rows), hashlib.new(hash_name).digest_size
        if any(link[:size]):
            shared = _read(folder / f"sharedindex.{link[:size].hex()}")
            rows = _joined(list(_parse(shared, hash_name, bytearray())), rows, bytes(link[size:]))
        return _gathered(rows)
    except (struct.error, ValueError, IndexError) as error:
        raise BadIndex(str(error) if isinstance(error, BadIndex) else "it is damaged") from None


def _read(file: Path) -> bytes:
    data = nofollow.read_file(file, MAX_INDEX_BYTES)
    if data is None:
        raise BadIndex(f"it is not a readable file of at most {MAX_INDEX_BYTES >> 20} MiB")
    return data


def _gathered(rows: Iterable[Row]) -> Contents:
    contents = Contents(Index(), {}, {})
    for path, entry, flag in rows:
        if flag:
            contents.flags[path] = flag
        if entry.mode == SPARSE_FOLDER:
            contents.sparse_folders[path] = entry.object_id
        elif not (earlier := contents.entries.get(path)):
            contents.entries[path] = (entry,)
        elif 0 < earlier[-1].stage < entry.stage:
            contents.entries[path] = (*earlier, entry)
        else:
            raise BadIndex("it has a path twice")
    return contents._replace(entries=contents.entries.copy())


def _parse(data: bytes, hash_name: str, link: bytearray) -> Iterator[Row]:
    """After the last entry, `link` gets the extension that names a split index's shared part."""
    size = hashlib.new(hash_name).digest_size
    end = len(data) - size
    magic, version, count = struct.unpack_from(">4sII", data)
    body = memoryview(data)[:end]
    # With `index.skipHash`, git writes zeros for the checksum.
    intact = not any(data[end:]) or hashlib.new(hash_name, body).digest() == data[end:]
    if magic != b"DIRC" or version not in (2, 3, 4) or not intact or count > MAX_ENTRIES:
        raise ValueError

    fixed = struct.Struct(f">24xI12x{size}sH")
    at, name, named = 12, b"", 0
    for _ in range(count):
        start = at
        mode, object_id, flags = fixed.unpack_from(data, at)
        at += fixed.size
        more = 0
        if flags & _EXTENDED:
            more = data[at] << 8
            at += 2
        kept = b""
        if version == 4:  # A name is the previous one, less some bytes, and a new ending.
            dropped, at = _varint(data, at)
            kept = name[: max(0, len(name) - dropped)]
        stop = data.index(0, at, at + _MAX_PATH_BYTES)
        name = kept + data[at:stop]
        at = stop + 1 if version == 4 else start + ((stop - start + 8) & ~7)
        if (named := named + len(name)) > MAX_INDEX_BYTES:
            raise ValueError
        flag = "--skip-worktree" if more & _SKIP_WORKTREE else ""
        flag = flag or ("--assume-unchanged" if flags & _ASSUME_UNCHANGED else "")
        entry = IndexEntry(mode, object_id.hex(), flags >> 12 & 3, bool(more & _INTENT_TO_ADD))
        yield os.fsdecode(name), entry, flag

    for _ in range(100):
        if at + 8 > end:
            break
        kind, length = struct.unpack_from(">4sI", data, at)
        at += 8 + length
        if kind == b"link":
            link += data[at - length : at]
            return
    if at != end:
        raise ValueError


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = -1
    for offset in range(at, at + 3):
        value = (value + 1) << 7 | data[offset] & 0x7F
        if data[offset] < 0x80:
            return value, offset + 1
    raise ValueError


def _joined(shared: list[Row], own: list[Row], bitmaps: bytes) -> list[Row]:
    """The first rows of a split index replace shared ones, whose paths they keep."""
    deleted: set[int] = set()
    replaced: list[int] = []
    if bitmaps:
        first_length = 12 + 8 * struct.unpack_from(">4xI", bitmaps)[0]
        deleted = set(_set_bits(bitmaps, len(shared)))
        replaced = list(_set_bits(bitmaps[first_length:], len(shared)))
    for place, (_, entry, flag) in zip(replaced, own[: len(replaced)], strict=True):
        shared[place] = (shared[place][0], entry, flag)
    rows = [row for place, row in enumerate(shared) if place not in deleted] + own[len(replaced) :]
    unique = {(row[0], row[1].stage): row for row in rows}
    return [unique[key] for key in sorted(unique)]


def _set_bits(bitmap: bytes, most: int) -> Iterator[int]:
    """Git's EWAH format: each marker word gives a run of equal words, then some literal ones."""
    (count,) = struct.unpack_from(">4xI", bitmap)
    if count > most + 2:
        raise ValueError
    place = literals = 0
    for word in struct.unpack_from(f">{count}Q", bitmap, 8):
        length = 64 if literals else 64 * (word >> 1 & 0xFFFFFFFF)
        if place + length > most + 64:
            raise ValueError
        if literals:
            yield from (place + bit for bit in range(64) if word >> bit & 1)
        elif word & 1:
            yield from range(place, place + length)
        literals = literals - 1 if literals else word >> 33
        place += length
