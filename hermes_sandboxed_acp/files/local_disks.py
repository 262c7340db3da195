"""Tells a disk of this machine from a share, a FUSE mount or memory, by Linux's table of mounts."""

import os
import re
from pathlib import Path

from ..engines.base import Engine
from ..guest.stamps import LOCAL_DISKS
from ..state import state_home


def can_mount_our_disk(engine: Engine) -> bool:
    """Whether a folder of our state can serve a container as well as the engine's own disk does.

    Programs expect modes, locks, sockets and exact names, which a share may not offer.
    """
    return engine.has_our_mounts and is_on_a_local_disk(state_home(), runs_programs=True)


def is_on_a_local_disk(folder: Path, *, runs_programs: bool = False) -> bool:
    """With `runs_programs`, the disk must also let programs be run from it."""
    by_point = _mounts()
    for above in (folder, *folder.parents):
        if row := by_point.get(os.fsencode(above)):
            forbids = runs_programs and b"noexec" in row[3].split(b",")
            return os.fsdecode(row[2]) in LOCAL_DISKS and not forbids
    return False


def mounts_around(folder: Path) -> list[list[bytes]]:
    """The rows of the table for the mounts above, at and inside a folder."""
    above, inside = set(map(os.fsencode, (folder, *folder.parents))), os.fsencode(f"{folder}/")
    return [row for point, row in _mounts().items() if point in above or point.startswith(inside)]


def _mounts() -> dict[bytes, list[bytes]]:
    """The topmost mount at each point. Other systems have no such table."""
    try:
        rows = [line.split(b" ") for line in Path("/proc/self/mounts").read_bytes().splitlines()]
    except OSError:
        return {}
    # The kernel writes a space, a tab, a newline or a backslash as an octal escape.
    escape = re.compile(rb"\\([0-7]{3})")
    return {escape.sub(lambda octal: bytes([int(octal[1], 8)]), row[1]): row for row in rows}
