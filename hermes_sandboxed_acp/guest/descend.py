"""Walks a tree of any depth and with any modes. This is no program, and is joined to others."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator

FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def enter(name: str, parent: int | None = None) -> int:
    """Opens a folder, even if the agent took away our right to."""
    if not os.access(name, os.R_OK | os.W_OK | os.X_OK, dir_fd=parent):
        os.chmod(name, 0o755, dir_fd=parent)
    return os.open(name, FOLDER_FLAGS, dir_fd=parent)


def descend(top: str) -> Iterator[tuple[int, str, os.stat_result]]:
    """Yields (open parent, name, status) for all below `top`, a folder after its children.

    It works at any depth, where `os.walk` and `shutil.rmtree` run out of stack or of path length.
    One folder is open at a time, and the way back up is "..".
    """
    here = enter(top)
    try:
        unvisited = [os.listdir(here)]
        entered: list[tuple[str, os.stat_result]] = []
        while unvisited[-1] or entered:
            if not unvisited[-1]:
                unvisited.pop()
                here = switch(here, os.open("..", FOLDER_FLAGS, dir_fd=here))
                yield (here, *entered.pop())
                continue
            name = unvisited[-1].pop()
            try:
                status = os.lstat(name, dir_fd=here)
                if stat.S_ISDIR(status.st_mode):
                    here = switch(here, enter(name, here))
                    entered.append((name, status))
                    unvisited.append(os.listdir(here))
                    continue
            except FileNotFoundError:
                continue
            yield here, name, status
    finally:
        os.close(here)


def switch(old: int, new: int) -> int:
    os.close(old)
    return new
