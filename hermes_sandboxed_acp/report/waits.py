"""Lets a slow step say what it is doing, and how far it has got, to whoever listens.

    with waiting("Copying the project", total=size) as wait:
        wait.advance(len(chunk))

A terminal listens in order to draw a line, and a start's clock in order not to time out while there
is progress. Listeners pass to tasks and to `asyncio.to_thread` with the context.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar


class Wait:
    """`what` is our own text, never the agent's. `total` and `done` are in any one unit."""

    def __init__(self, what: str, total: int) -> None:
        self.what, self.total, self.done = what, total, 0
        self.began = time.monotonic()
        self.advanced = 0.0  # when `advance` was last called

    def advance(self, amount: int = 1) -> None:
        """Only for work that we measure ourselves, or a container could put off a time-out."""
        self.done += amount
        self.advanced = time.monotonic()


class Listener:
    def __init__(self) -> None:
        self.waits: list[Wait] = []  # those under way, the latest last
        self.seconds: Counter[str] = Counter()  # spent on those that have ended
        self._advanced = 0.0

    @property
    def last_progress(self) -> float:
        return max([self._advanced, *(wait.advanced for wait in list(self.waits))])

    def note_end(self, wait: Wait) -> None:
        self.seconds.update({wait.what: time.monotonic() - wait.began})
        self._advanced = max(self._advanced, wait.advanced)
        self.waits.remove(wait)


_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("wait_listeners", default=())


@contextlib.contextmanager
def listening() -> Iterator[Listener]:
    token = _listeners.set((*_listeners.get(), listener := Listener()))
    try:
        yield listener
    finally:
        _listeners.reset(token)


@contextlib.contextmanager
def waiting(what: str, total: int = 0) -> Iterator[Wait]:
    """An empty `what` is for a time in which the terminal belongs to someone else."""
    wait, listeners = Wait(what, total), _listeners.get()
    for listener in listeners:
        listener.waits.append(wait)
    try:
        yield wait
    finally:
        for listener in listeners:
            listener.note_end(wait)
