"""Describes paths as the container sees them, for the host to compare with what it planned.

It reads a JSON list of paths, and prints an object that maps each one that exists to its
description. Every mount point below one of those paths is described too. The host does all of the
judging, in `files/mount/verification.py`.
"""

from __future__ import annotations

import json
import os
import re
import stat
import sys


def mount_table() -> dict[str, bool]:
    """Each mount point, and whether the topmost mount on it is read-only."""
    table = {}
    with open("/proc/self/mountinfo", "rb") as lines:
        for line in lines:
            row = line.split(b" ")
            if len(row) > 5:
                # The kernel writes a space, a tab, a newline or a backslash as an octal escape.
                path = re.sub(rb"\\([0-3][0-7]{2})", lambda m: bytes([int(m[1], 8)]), row[4])
                table[os.fsdecode(path)] = b"ro" in row[5].split(b",")
    return table


def describe(path: str, table: dict[str, bool]) -> dict[str, int] | None:
    """None if nothing is there, or if a symlink is on the way to it."""
    try:
        found = os.lstat(path)
        if os.path.realpath(path) != path:
            return None
        # gVisor's statvfs never reports a read-only mount, but its mount table does.
        read_only = table.get(path) or os.statvfs(path).f_flag & os.ST_RDONLY
    except OSError:
        return None
    return {
        "device": found.st_dev,
        "inode": found.st_ino,
        "ctime": found.st_ctime_ns,
        "kind": stat.S_IFMT(found.st_mode),
        "size": found.st_size,
        "read_only": bool(read_only),
        "may_write": os.access(path, os.W_OK),
    }


def main() -> None:
    paths, table = json.load(sys.stdin), mount_table()
    prefixes = tuple(path + "/" for path in paths)
    nested = [point for point in table if point.startswith(prefixes)]
    described = {path: describe(path, table) for path in {*paths, *nested}}
    print(json.dumps({path: found for path, found in described.items() if found}))


if __name__ == "__main__":
    main()
