"""Other places for an agent's work, for when the disk of our state folder is full.

A container's files go with it, so a turn's work that cannot be stored at once is lost. The places
are fixed, and not taken from TMPDIR, so that `diff` in another shell finds what a run put there.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...state import folder_key, state_home

# The first outlasts a reboot. The second is more often another file system.
SPARE_FOLDERS = (Path("/var/tmp"), Path("/tmp"))


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def existing_spare_homes() -> list[Path]:
    """The folders that stand in for the state folder, of those that were ever needed."""
    return [home for home in _spare_homes() if _is_private(home)]


def new_spare_homes() -> Iterator[Path]:
    """Makes each such folder in turn, as the caller asks for one more."""
    for home in _spare_homes():
        with suppress(OSError):
            home.mkdir(mode=0o700)
        if _is_private(home):
            yield home


def _spare_homes() -> list[Path]:
    name = f"acp-sandbox-{os.geteuid()}-{folder_key(state_home())}"
    return [folder / name for folder in SPARE_FOLDERS]


def _is_private(home: Path) -> bool:
    """Any user can create this name, to read the project through it or to plant a review."""
    try:
        status = home.lstat()
    except OSError:
        return False
    is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    return is_ours and not status.st_mode & 0o077
