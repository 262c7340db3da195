"""Tells the sandboxes of other processes that a stored login has changed, so that none need poll.

Each listener has a named pipe in `logins/.listeners`, and a writer puts one byte into each.
"""

import asyncio
import contextlib
import errno
import os
import secrets
from collections.abc import Callable, Iterator

from ..state import state_folder, state_home

_FOLDER = "logins/.listeners"


@contextlib.contextmanager
def listening(on_news: Callable[[], None]) -> Iterator[None]:
    loop, path = asyncio.get_running_loop(), state_folder(_FOLDER) / f"{secrets.token_hex(8)}.pipe"
    draft = path.with_suffix(".draft")  # A pipe that nobody has open counts as a dead process's.
    os.mkfifo(draft, 0o600)
    pipe = os.open(draft, os.O_RDWR | os.O_NONBLOCK)

    def take_news() -> None:
        os.read(pipe, 1 << 16)
        on_news()

    try:
        draft.rename(path)
        loop.add_reader(pipe, take_news)
        yield
    finally:
        loop.remove_reader(pipe)
        os.close(pipe)
        path.unlink(missing_ok=True)


def announce() -> None:
    for path in (state_home() / _FOLDER).glob("*.pipe"):
        try:
            pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno == errno.ENXIO:
                path.unlink(missing_ok=True)
            continue
        with contextlib.suppress(OSError):  # A pipe that is full has news enough.
            os.write(pipe, b"!")
        os.close(pipe)
