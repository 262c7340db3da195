"""Keeps the stores of `private_store.py` within `limits.kept`, and says what they hold.

Past the cap, what has gone unused for longest goes first, in this order:

1. caches that pass the cap by themselves, since nothing else could make room for them;
2. the caches of other workspaces than the latest, which can be downloaded again;
3. those workspaces' dependency copies, which may hold what an agent installed;
4. the caches of the latest workspace. Its dependency copies always stay.

The kept copy of a workspace counts among its caches.

A store that a sandbox uses is never touched. Measuring walks every file, so it is never part of a
start, and a store that has not been used since is not measured again.
"""

import contextlib
import fcntl
import json
import os
import shutil
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..report.waits import waiting
from ..state import folder_key, state_home, write_atomically
from . import nofollow
from .private_store import CACHES, COPIES, FORMAT, RECORD, STORES, try_lock

_CACHE_FOLDERS = (CACHES, COPIES)
_SIZES = "sizes.json"
_EVICTED = "evicted-"
# This file is as old as the last tidying, and holds the room that the disk had then.
_MARK = "tidied.json"
_SECONDS_BETWEEN_TIDYINGS = 3600
_MAX_DEPTH = 100  # Each level takes two descriptors.


@dataclass
class Store:
    folder: Path
    workspace: str | None  # An earlier release did not note it.
    used: int  # in nanoseconds
    caches: int  # in bytes, as is the next
    dependencies: int

    @property
    def name(self) -> str:
        return self.workspace or "an earlier workspace"


class Freed(NamedTuple):
    store: Store
    size: int
    with_dependencies: bool

    @property
    def description(self) -> str:
        if self.with_dependencies:
            return f"the dependency copies of {self.store.name}, with what the agent installed"
        return f"the caches of {self.store.name}"


def tidy_if_due(cap: int) -> list[Freed]:
    """Tidies once an hour, and sooner if the disk has lost a twentieth of the cap."""
    mark = state_home() / STORES / _MARK
    free = shutil.disk_usage(mark.parent).free
    freed = []
    if isinstance(free_then := _load(mark).get("free"), int):
        is_recent = 0 <= time.time() - mark.stat().st_mtime < _SECONDS_BETWEEN_TIDYINGS
        if is_recent and free_then - free < cap // 20:
            return []
        freed = keep_within(measured_stores(), cap)
    _save(mark, free=shutil.disk_usage(mark.parent).free)
    return freed


@waiting("Measuring what is kept for workspaces")
def measured_stores() -> list[Store]:
    """The least recently used comes first. An eviction that was cut short is finished."""
    stores = []
    for name in nofollow.names_in(state_home() / STORES):
        with contextlib.suppress(OSError):  # It is the mark, or has just been evicted.
            if name.startswith(_EVICTED):
                nofollow.remove_tree(state_home() / STORES / name)
            else:
                stores.append(_measured(state_home() / STORES / name))
    return sorted(stores, key=lambda store: store.used)


def keep_within(stores: list[Store], cap: int) -> list[Freed]:
    """Evicts from `measured_stores`, and leaves in each the sizes that remain."""
    freed = [evict(store, dependencies=False) for store in stores if store.caches > cap]
    steps = [(store, whole) for whole in (False, True) for store in stores[:-1]]
    for store, whole in steps + [(latest, False) for latest in stores[-1:]]:
        # Caches that are still too large are in use, and the other workspaces need not pay.
        total = sum(one.dependencies + one.caches * (one.caches <= cap) for one in stores)
        if total > cap:
            freed.append(evict(store, dependencies=whole))
    return [one for one in freed if one]


def evict(store: Store, *, dependencies: bool) -> Freed | None:
    """Removes its caches, or the whole store. None if it is in use, or there was nothing."""
    if not (store.caches or dependencies):
        return None
    evicted = store.folder.with_name(f"{_EVICTED}{os.urandom(8).hex()}")
    try:
        # A rename takes it away, so that a start never waits for us nor finds half of it.
        with _idle(store.folder):
            if dependencies:
                store.folder.rename(evicted)
            else:
                (store.folder / _SIZES).unlink(missing_ok=True)
                evicted.mkdir(mode=0o700)
                for name in set(_CACHE_FOLDERS).intersection(os.listdir(store.folder)):
                    nofollow.open_up(store.folder / name)
                    (store.folder / name).rename(evicted / name)
    except OSError:
        return None
    with contextlib.suppress(OSError):
        nofollow.remove_tree(evicted)
    lost = store.dependencies if dependencies else 0
    freed = Freed(store, store.caches + lost, bool(lost))
    store.caches, store.dependencies = 0, store.dependencies - lost
    return freed


def forget(workspace: Path) -> None:
    """Removes the store of a throw-away workspace, if it has one."""
    with contextlib.suppress(OSError):
        evict(_measured(state_home() / STORES / folder_key(workspace)), dependencies=True)


def size_of(*folders: Path) -> int:
    """The room that these folders of our state take on the disk."""
    return sum(_size(None, str(folder)) for folder in folders)


@contextlib.contextmanager
def _idle(folder: Path) -> Iterator[None]:
    """Raises BlockingIOError if a sandbox uses the store, or a start may be about to."""
    with contextlib.ExitStack() as held:
        # A start holds the first only while it scans, so that one is worth a short wait.
        for path, attempts in ((folder.parent, 40), (folder, 1)):
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            held.callback(os.close, descriptor)
            while not try_lock(descriptor, fcntl.LOCK_EX):
                if not (attempts := attempts - 1):
                    raise BlockingIOError
                time.sleep(0.025)
        yield


def _measured(folder: Path) -> Store:
    with contextlib.ExitStack() as held:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        held.callback(os.close, descriptor)
        used = (nofollow.status(folder / RECORD) or os.fstat(descriptor)).st_mtime_ns
        sizes = _load(folder / _SIZES)
        if sizes.get("used") != used or not _was_idle(folder):
            names = set(os.listdir(descriptor)) - {*_CACHE_FOLDERS, RECORD, _SIZES}
            sizes = {
                "used": used,
                "caches": sum(_size(descriptor, name) for name in _CACHE_FOLDERS),
                "dependencies": sum(_size(descriptor, name) for name in names),
            }
            # In a store without a record, a new file would count as a use.
            if (folder / RECORD).exists() and _was_idle(folder):
                _save(folder / _SIZES, **sizes)
    workspace = _load(folder / RECORD).get("workspace")
    return Store(folder, workspace, used, sizes["caches"], sizes["dependencies"])


def _was_idle(folder: Path) -> bool:
    """A store that is in use may grow without a note of it."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return try_lock(descriptor, fcntl.LOCK_EX)
    finally:
        os.close(descriptor)


def _size(parent: int | None, name: str, depth: int = 0) -> int:
    """The room that it takes on the disk. What is unreadable or absurdly deep is not counted."""
    size = 0
    with contextlib.suppress(OSError):
        found = os.lstat(name, dir_fd=parent)
        size = found.st_blocks * 512
        if not stat.S_ISDIR(found.st_mode):
            return size // max(found.st_nlink, 1)
        if depth < _MAX_DEPTH:
            folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            try:
                with os.scandir(folder) as entries:
                    size += sum(_size(folder, entry.name, depth + 1) for entry in entries)
            finally:
                os.close(folder)
    return size


def _load(path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        stored = json.loads(path.read_bytes())
        if isinstance(stored, dict) and stored.get("format") == FORMAT:
            return stored
    return {}


def _save(path: Path, **fields: Any) -> None:
    with contextlib.suppress(OSError):  # On a full disk, it is worked out again next time.
        write_atomically(path, json.dumps({"format": FORMAT, **fields}).encode())
