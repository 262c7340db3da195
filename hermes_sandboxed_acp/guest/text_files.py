"""Reads and rewrites a package manager's small files in a dependency copy."""

from __future__ import annotations

import os


def read(path: str) -> str:
    """Empty for anything but a regular file, since a FIFO would hold up the start."""
    if not os.path.isfile(path):
        return ""
    with open(path, encoding="utf-8", errors="surrogateescape") as file:
        return file.read(64 << 20)


def rewrite(path: str, old: str, new: str) -> None:
    if new != old:
        draft = f"{path}.{os.urandom(4).hex()}"  # Another sandbox may be reading the file.
        with open(draft, "x", encoding="utf-8", errors="surrogateescape") as file:
            file.write(new)
        os.replace(draft, path)
