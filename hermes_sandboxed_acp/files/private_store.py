"""What is kept for one workspace between runs, in `private/KEY` of our state.

    caches/       the package managers' caches
    copies/       the copy of the workspace itself (copy/kept_copy.py)
    store.json    which workspace it is for; its time is that of the last use
    sizes.json    what `private_tidying.py` last measured
    the rest      the private copies of dependency folders, with their bookkeeping

A sandbox holds a shared flock on each store that it uses, which the kernel releases however the
sandbox ends. Nothing is evicted without an exclusive one. An agent writes everything below the
store's folders, so the host only measures and removes that, and follows no symlink in it.
"""

import asyncio
import contextlib
import fcntl
import json
import os
from collections.abc import AsyncIterator
from pathlib import Path

from ..state import folder_key, state_folder, write_atomically

FORMAT = 1
STORES, CACHES, COPIES, RECORD = "private", "caches", "copies", "store.json"


class HeldStore:
    """Make it within `no_eviction`. Raises OSError."""

    def __init__(self, root: Path) -> None:
        self.folder = state_folder(STORES, folder_key(root))
        if not (self.folder / RECORD).exists():
            record = {"format": FORMAT, "workspace": str(root)}
            write_atomically(self.folder / RECORD, json.dumps(record).encode())
        self._lock = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        self._note_use()

    def release(self) -> None:
        self._note_use()
        os.close(self._lock)

    def _note_use(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.folder / RECORD)


@contextlib.asynccontextmanager
async def no_eviction() -> AsyncIterator[None]:
    """Keeps every store in place while a start finds out which ones it needs."""
    with contextlib.ExitStack() as held:
        # Whatever needs a state folder that cannot be written will say so itself.
        with contextlib.suppress(OSError):
            descriptor = os.open(state_folder(STORES), os.O_RDONLY | os.O_DIRECTORY)
            held.callback(os.close, descriptor)
            while not try_lock(descriptor, fcntl.LOCK_SH):
                await asyncio.sleep(0.01)
        yield


def try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
