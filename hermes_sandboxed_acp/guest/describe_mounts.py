"""Describes what is at each path in the container, for the host to compare with what it meant to mount."""

from __future__ import annotations

import json
import os
import re
import sys


def listed_as_read_only() -> set[str]:
    """gVisor's statvfs never says so, but its mount table does."""
    with open("/proc/self/mountinfo", "rb") as table:
        rows = [line.split(b" ") for line in table]
    options = {
        re.sub(rb"\\([0-3][0-7]{2})", lambda m: bytes([int(m[1], 8)]), row[4]): row[5]
        for row in rows
        if row[5:]
    }
    return {os.fsdecode(path) for path, words in options.items() if b"ro" in words.split(b",")}


def describe(path: str, listed: set[str]) -> list[int] | None:
    try:
        if os.path.realpath(path) != path:
            return None
        found = os.lstat(path)
        read_only = path in listed or os.statvfs(path).f_flag & os.ST_RDONLY
    except OSError:
        return None
    return [found.st_dev, found.st_ino, found.st_ctime_ns, found.st_mode & 0o170000, int(read_only)]


if __name__ == "__main__":
    listed = listed_as_read_only()
    print(json.dumps([describe(path, listed) for path in json.load(sys.stdin)]))
