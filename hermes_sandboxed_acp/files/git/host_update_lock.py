"""Holds git's `index.lock` in such a way that killing us does not leave it behind.

While it is held the user's git can neither commit, switch nor stage. But a lock that outlives its
maker blocks the user's git until someone deletes it. So a small shell in a session of its own makes
the lock, and removes it when its input ends, which it also does if we are killed. Should the shell
be killed too, the next update knows the lock by its content.
"""

import fcntl
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .. import nofollow
from .repositories import Repository

PATIENCE_SECONDS = 2.0  # An editor's `git status` holds a lock for less than this.

_MARK = "held by acp-sandbox"
# With `set -C`, the shell creates a file only if there is none.
_KEEPER = f"""
trap '' HUP INT TERM PIPE
set -C
echo '{_MARK}' > index.lock || exit
echo locked
read -r nothing
rm -f index.lock
"""


def is_locked_by_another(repository: Repository) -> bool:
    lock = repository.own / "index.lock"
    return nofollow.status(lock) is not None and not _is_ours(lock)


@contextmanager
def index_lock(repository: Repository, patience: float) -> Iterator[bool]:
    """Says whether it got the lock. Either way, no other update of ours runs meanwhile."""
    lock = repository.own / "index.lock"
    with ExitStack() as stack:
        with nofollow.open_folder(repository.common) as folder:
            turn = os.open(".", os.O_RDONLY, dir_fd=folder)
        stack.callback(os.close, turn)
        with suppress(OSError):  # Some network file systems cannot. Git's own locks still hold.
            fcntl.flock(turn, fcntl.LOCK_EX)
            if _is_ours(lock):  # A living keeper would still hold the descriptor.
                lock.unlink(missing_ok=True)
        deadline = time.monotonic() + patience
        while nofollow.status(lock) and time.monotonic() < deadline:
            time.sleep(0.02)
        if nofollow.status(lock):
            yield False
            return
        keeper = subprocess.Popen(
            ["/bin/sh", "-c", _KEEPER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=repository.own,
            env={"PATH": os.defpath},
            pass_fds=[turn],
            start_new_session=True,
        )
        assert keeper.stdout
        with keeper:
            yield bool(keeper.stdout.readline())


def _is_ours(lock: Path) -> bool:
    return nofollow.read_file(lock, 100) == f"{_MARK}\n".encode()
