"""The host's dependency folder as it was at one time, and a quick way to tell that it still is.

Every start asks that of tens of thousands of files. No folder has to be read for it: a new or
removed file moves the time of its folder, so the status of each known path says all. The change
time is left out, because pnpm and uv move it whenever another project links the same file.
"""

import os
import time
from collections.abc import Mapping
from functools import partial
from operator import attrgetter, itemgetter
from pathlib import Path
from stat import S_ISDIR
from typing import NamedTuple

from .. import nofollow
from ..walk import INODE, MODE, MTIME, SIZE, Entry, entry_of, walk

# A second change this soon after the first may leave the same time on a coarse file system.
_SETTLE_NS = 2 * 10**9

_OF_STATUS = attrgetter("st_mode", "st_size", "st_mtime_ns", "st_ino")
_OF_ENTRY = itemgetter(MODE, SIZE, MTIME, INODE)


class HostListing(NamedTuple):
    """The stored form. Both byte strings have one part for each path, separated by NUL."""

    paths: bytes = b""
    versions: bytes = b""
    stamp: int | None = None  # a hash of every status, unless something had only just changed

    def by_path(self) -> dict[str, str]:
        paths, versions = (os.fsdecode(part).split("\0") for part in (self.paths, self.versions))
        return dict(zip(paths, versions, strict=False)) if self.paths else {}

    def is_current(self, folder: Path) -> bool:
        paths = [b".", *filter(None, self.paths.split(b"\0"))]
        try:
            with nofollow.open_folder(folder) as top:
                statuses = map(partial(os.lstat, dir_fd=top), paths)
                return hash(tuple(map(_OF_STATUS, statuses))) == self.stamp
        except OSError:
            return False


def list_folder(folder: Path) -> tuple[HostListing, Mapping[str, Entry], set[str]]:
    """The listing, and what `walk` gives."""
    began, top = time.time_ns(), entry_of(os.lstat(folder))
    entries, unreadable = walk(folder)
    everything = [top, *entries.values()]
    unsettled = range(began - _SETTLE_NS, time.time_ns() + _SETTLE_NS)
    is_settled = not any(entry[MTIME] in unsettled for entry in everything)
    versions = ("folder" if S_ISDIR(e[MODE]) else str(_OF_ENTRY(e)) for e in entries.values())
    listing = HostListing(
        os.fsencode("\0".join(entries)),
        "\0".join(versions).encode(),
        hash(tuple(map(_OF_ENTRY, everything))) if is_settled else None,
    )
    return listing, entries, unreadable
