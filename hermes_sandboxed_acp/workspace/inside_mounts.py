"""Describes what is at each path in the container, for the host to compare with what it meant to mount."""

from __future__ import annotations

import json
import os
import sys


def describe(path: str) -> list[int] | None:
    try:
        if os.path.realpath(path) != path:
            return None
        found = os.lstat(path)
        read_only = os.statvfs(path).f_flag & os.ST_RDONLY
    except OSError:
        return None
    return [found.st_dev, found.st_ino, found.st_ctime_ns, found.st_mode & 0o170000, read_only]


if __name__ == "__main__":
    print(json.dumps([describe(path) for path in json.load(sys.stdin)]))
