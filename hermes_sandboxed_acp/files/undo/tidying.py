"""Keeps the stores within their age and size, and removes what nothing refers to."""

import contextlib
import os
import shutil
import time
from pathlib import Path

from .baseline import Baseline
from .record import Record, readable
from .store import MAX_AGE_DAYS, Store, all_stores, is_held, room_for

# The oldest turns of a folder go when its store holds more. The latest turn always stays.
MAX_STORE_BYTES = 1 << 30
MAX_TURNS = 200

_DAY = 24 * 3600
_BYTES_BETWEEN_TIDYINGS = 64 << 20
# This file is as old as the last tidying, and grows by one byte for each MiB added since.
_MARK = "tidied"


def tidy_if_due(store: Store) -> None:
    """Tidying reads every record, so most turns go without. The store must be locked."""
    mark = store.folder / _MARK
    if not mark.exists():
        mark.touch(0o600)
    status = mark.stat()
    added = (status.st_size << 20) + store.added_bytes
    store.added_bytes = 0
    has_too_many = len(os.listdir(store.turns)) > MAX_TURNS + MAX_TURNS // 10
    if added >= _BYTES_BETWEEN_TIDYINGS or has_too_many or time.time() - status.st_mtime > _DAY:
        tidy(store)
    elif (mebibytes := -(-added >> 20)) > status.st_size:
        os.truncate(mark, mebibytes)
        os.utime(mark, ns=(status.st_atime_ns, status.st_mtime_ns))


def tidy(store: Store) -> None:
    """The store must be locked."""
    oldest = time.time() - MAX_AGE_DAYS * _DAY
    records = readable(store)
    needed: set[Path] = set()
    for baseline in _tidy_baselines(store, records, oldest):
        needed.update(store.contents / kept for kept in baseline.kept.values() if kept.isalnum())
        needed.update(_pack_files(store, baseline.packs))
    size = sum(map(_room, needed))
    for newer, record in enumerate(reversed(records)):
        files = _files_of(record, store) - needed
        size += sum(map(_room, files))
        is_surplus = newer and (size > MAX_STORE_BYTES or newer >= MAX_TURNS)
        is_old = max(record.began, record.ended, record.stepped) < oldest
        is_live = not record.ended and is_held(store.baselines / (record.baseline or "none"))
        is_complete = record.ended and not record.unfinished
        if (is_old and not is_live) or (is_surplus and is_complete):
            record.remove(store)
        else:
            needed |= files
    known = {record.name for record in records}
    for path in store.turns.iterdir():
        if path.stem not in known:
            if path.stat().st_mtime >= oldest and not path.name.startswith("."):
                needed.update(_all_files(store))  # A later version's record may need anything.
            else:
                path.unlink()
    for path in _all_files(store) - needed:
        path.unlink()
    store.added_bytes = 0
    (store.folder / _MARK).write_bytes(b"")
    os.utime(store.folder / _MARK)


def remove_unused_stores() -> None:
    """Many a workspace, such as a CI job's, never has another run."""
    for store in all_stores():
        with contextlib.suppress(OSError):
            if time.time() - (store.folder / _MARK).stat().st_mtime > MAX_AGE_DAYS * _DAY:
                _prune(store, everything=False)


def prune(*, everything: bool) -> tuple[int, int]:
    """Returns the bytes that were freed, and those that remain."""
    before = _total_room()
    for store in all_stores():
        _prune(store, everything=everything)
    after = _total_room()
    return max(0, before - after), after


def _prune(store: Store, *, everything: bool) -> None:
    with store.locked():
        if everything:
            for record in readable(store, "*.json"):
                if not record.unfinished:  # Half of the user's files may be only here.
                    record.remove(store)
            if not any(store.turns.iterdir()):
                for path in store.baselines.iterdir():
                    if not is_held(path):
                        path.unlink()
        tidy(store)
        if not (any(store.turns.iterdir()) or any(store.baselines.iterdir())):
            shutil.rmtree(store.folder)


def _tidy_baselines(store: Store, records: list[Record], oldest: float) -> list[Baseline]:
    """Those stay that a live run or a killed turn needs, and the latest for the next run."""
    needed = {record.baseline for record in records if not record.ended and record.began >= oldest}
    paths = sorted(store.baselines.iterdir(), key=lambda path: -path.stat().st_mtime_ns)
    baselines = []
    for newer, path in enumerate(paths):
        is_latest = not newer and path.stat().st_mtime >= oldest
        with contextlib.suppress(ValueError):
            if is_latest or path.name in needed or is_held(path):
                baselines.append(Baseline.read(path))
                continue
        path.unlink()
    return baselines


def _files_of(record: Record, store: Store) -> set[Path]:
    digests = {entry.digest for entry in record.entries()}
    digests.update(digest for packs in record.agent_packs.values() for digest in packs)
    return {store.contents / digest for digest in digests} | _pack_files(store, record.packs)


def _pack_files(store: Store, packs: list[str]) -> set[Path]:
    return {store.git / f"{pack}{ending}" for pack in packs for ending in (".pack", ".idx")}


def _all_files(store: Store) -> set[Path]:
    return {*store.contents.iterdir(), *store.git.iterdir()}


def _room(path: Path) -> int:
    """A pack that our copy of the history still uses takes no room of its own."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return 0
    return room_for(status.st_size) if status.st_nlink == 1 else 0


def _total_room() -> int:
    files = (path for store in all_stores() for path in store.folder.rglob("*") if path.is_file())
    return sum(map(_room, files))
