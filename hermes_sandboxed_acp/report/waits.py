"""Lets a slow step say what it is doing, and how far it has got, to whoever listens.

    with waiting("Copying the project", total=size) as wait:
        wait.advance(len(chunk))

A terminal listens in order to draw a line, and a start's clock in order not to time out while there
is progress. Listeners pass to tasks and to `asyncio.to_thread` with the context.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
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
    """`on_silence` is called as soon as there is no longer a wait to show."""

    def __init__(self, on_silence: Callable[[], None]) -> None:
        self._on_silence = on_silence
        self.waits: list[Wait] = []  # those under way, the latest last
        self._ended: dict[str, float] = {}  # the seconds that each kind has taken
        self._advanced = 0.0

    @property
    def last_progress(self) -> float:
        return max([self._advanced, *(wait.advanced for wait in list(self.waits))])

    @property
    def shown(self) -> Wait | None:
        """The latest wait, unless the terminal is someone else's."""
        waits = list(self.waits)
        return waits[-1] if waits and all(wait.what for wait in waits) else None

    def longest(self) -> list[tuple[str, float]]:
        """Each kind of wait with its seconds so far, the longest first."""
        seconds = dict(self._ended)
        for wait in list(self.waits):
            seconds[wait.what] = seconds.get(wait.what, 0) + time.monotonic() - wait.began
        return sorted(seconds.items(), key=lambda pair: -pair[1])

    def note_beginning(self, wait: Wait) -> None:
        self.waits.append(wait)
        if not wait.what:
            self._on_silence()

    def note_end(self, wait: Wait) -> None:
        self._ended[wait.what] = self._ended.get(wait.what, 0) + time.monotonic() - wait.began
        self._advanced = max(self._advanced, wait.advanced)
        self.waits.remove(wait)
        if not (self.waits and wait.what):
            self._on_silence()


_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("wait_listeners", default=())


@contextlib.contextmanager
def listening(on_silence: Callable[[], None] = lambda: None) -> Iterator[Listener]:
    token = _listeners.set((*_listeners.get(), listener := Listener(on_silence)))
    try:
        yield listener
    finally:
        _listeners.reset(token)


@contextlib.contextmanager
def waiting(what: str, total: int = 0) -> Iterator[Wait]:
    """An empty `what` is for a time in which the terminal belongs to someone else."""
    wait, listeners = Wait(what, total), _listeners.get()
    for listener in listeners:
        listener.note_beginning(wait)
    try:
        yield wait
    finally:
        for listener in listeners:
            listener.note_end(wait)
