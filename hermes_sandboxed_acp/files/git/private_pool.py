"""Keeps the private git directories of each workspace in our state, for one run at a time.

A run has a slot, `git-private/WORKSPACE/SLOT/`, with a folder in it for each repository (see
`private_home.py`). It holds an flock on the slot, which the kernel releases however the run ends.

A slot that can be locked is idle, and the next run reuses it. One that is unused for
`MAX_IDLE_DAYS` is removed, unless it holds work that the host lacks. That stays until a run in its
workspace has dealt with it, or until the workspace itself is gone.
"""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...state import folder_key, state_folder, state_home
from .. import nofollow
from .private_home import Record, load_record

MAX_IDLE_DAYS = 30

_POOL = "git-private"
_SET_ASIDE = "git-refused"


class Slot:
    """Raises OSError if a live run has it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            folder.stat()  # It may have been removed between our open and our lock.
        except OSError:
            os.close(self._lock)
            raise

    def home_of(self, path: str) -> Path:
        """The folder for the repository whose `.git` is at `path`."""
        home = self.folder / folder_key(Path(path))
        home.mkdir(mode=0o700, exist_ok=True)
        return home

    def records(self) -> dict[Path, Record]:
        """Raises OSError if one cannot be read."""
        found = {home: load_record(home) for home in sorted(self.folder.iterdir())}
        return {home: record for home, record in found.items() if record}

    def note_used(self) -> None:
        with suppress(OSError):
            os.utime(self.folder)

    def release(self) -> None:
        os.close(self._lock)


def idle_slots(root: Path) -> Iterator[Slot]:
    """Each slot of this workspace that no run has, locked until the next is asked for."""
    return _idle_slots(state_home() / _POOL / folder_key(root))


def lease(root: Path, *, goes_on: bool) -> Slot:
    """A slot for one run. With `goes_on`, one with an unfinished merge or rebase comes first."""
    pool = state_folder(_POOL, folder_key(root))
    for wants_unfinished in (True, False) if goes_on else (False,):
        for name in sorted(nofollow.names_in(pool)):
            with suppress(OSError):
                slot = Slot(pool / name)
                with suppress(OSError):
                    records = slot.records().values()
                    # Work that could not be finished off is kept from being overwritten.
                    is_free = not any(record.goes_home or record.refused for record in records)
                    if is_free and any(r.unfinished for r in records) == wants_unfinished:
                        slot.note_used()
                        return slot
                slot.release()
    while True:
        with suppress(BlockingIOError):  # Another run found the new slot first.
            return Slot(Path(tempfile.mkdtemp(dir=pool)))


def set_aside_folder(run_id: str, path: str) -> Path:
    """Where a private directory with refused commits goes when its run ends."""
    folder = state_folder(_SET_ASIDE) / f"{run_id}-{folder_key(Path(path))[:6]}"
    while folder.exists():
        folder = folder.with_name(f"{folder.name}+")
    return folder


def prune(everything: bool = False) -> int:
    """Removes the idle slots that are too old, or all idle ones. Returns how many."""
    removed = 0
    for name in nofollow.names_in(state_home() / _POOL):
        for slot in _idle_slots(state_home() / _POOL / name):
            with suppress(OSError):
                is_old = _is_old(slot.folder)
                if (everything or is_old) and not _holds_work(slot, is_old):
                    nofollow.remove_tree(slot.folder)
                    removed += 1
    for name in nofollow.names_in(state_home() / _SET_ASIDE):
        with suppress(OSError):
            if _is_old(state_home() / _SET_ASIDE / name):  # The user was told for how long.
                nofollow.remove_tree(state_home() / _SET_ASIDE / name)
                removed += 1
    return removed


def prune_daily() -> None:
    stamp = state_folder(_POOL) / "pruned"
    with suppress(OSError):
        if not stamp.exists() or time.time() - stamp.stat().st_mtime > 24 * 3600:
            stamp.touch()
            prune()


def _holds_work(slot: Slot, is_old: bool) -> bool:
    """Work for a repository that is gone has nowhere to go, once it has had time to come back."""
    return any(
        record.may_hold_work and (os.path.isdir(record.common) or not is_old)
        for record in slot.records().values()
    )


def _is_old(folder: Path) -> bool:
    return time.time() - folder.stat().st_mtime > MAX_IDLE_DAYS * 24 * 3600


def _idle_slots(pool: Path) -> Iterator[Slot]:
    for name in sorted(nofollow.names_in(pool)):
        try:
            slot = Slot(pool / name)
        except OSError:
            continue
        try:
            yield slot
        finally:
            slot.release()
