"""On a terminal, says what we are waiting for once nothing has been shown for a second.

The line is drawn at the cursor, which is then put back. So it never overwrites what was printed,
even the unfinished line of a reply, and erasing to the end of the line removes it.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator

from ..report import waits

_QUIET_SECONDS, _TICK_SECONDS = 1.0, 0.1
_BAR_WIDTH = 20
_ERASE = "\x1b[K"
# Save the cursor, stop long lines from wrapping, and draw faintly; and then the reverse.
_BEFORE, _AFTER = "\x1b7\x1b[?7l\x1b[2m", f"\x1b[22m{_ERASE}\x1b[?7h\x1b8"


class _StatusLine:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._drawn = ""
        self._said: set[str] = set()  # A terminal without escape codes gets each step once.
        self._quiet_since = time.monotonic()

    def make_way(self) -> None:
        """Call it before anything else is written to the terminal."""
        with self._lock:
            self._quiet_since = time.monotonic()
            if self._drawn:
                self._drawn = ""
                _write(_ERASE)

    def follow(self, listener: waits.Listener, ended: threading.Event) -> None:
        while not ended.wait(_TICK_SECONDS):
            with self._lock:
                seconds, wait = time.monotonic() - self._quiet_since, listener.shown
                if wait and seconds >= _QUIET_SECONDS and _is_in_front():
                    self._draw(wait)

    def _draw(self, wait: waits.Wait) -> None:
        if os.environ.get("TERM", "dumb") == "dumb":
            if wait.what not in self._said:
                self._said.add(wait.what)
                _write(f"{wait.what}...\n")
        elif (text := _describe(wait)) != self._drawn:
            self._drawn = text
            _write(f"{_BEFORE} {text}{_AFTER}")


_line = _StatusLine()
make_way = _line.make_way


@contextlib.contextmanager
def showing_waits() -> Iterator[None]:
    """Only a terminal is told, so that a script's stderr does not depend on the machine's load."""
    if not os.isatty(2):
        yield
        return
    ended = threading.Event()
    with waits.listening(on_silence=make_way) as listener:
        threading.Thread(target=_line.follow, args=(listener, ended), daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            make_way()


def _describe(wait: waits.Wait) -> str:
    if not wait.total:
        return f"{wait.what} ({time.monotonic() - wait.began:.0f} s)"
    share = min(1, wait.done / wait.total)
    return f"{wait.what} [{'#' * int(share * _BAR_WIDTH):.<{_BAR_WIDTH}}] {share:.0%}"


def _is_in_front() -> bool:
    """A job in the background must not draw over the shell's prompt."""
    try:
        return os.tcgetpgrp(2) == os.getpgrp()
    except OSError:
        return True  # It is not our controlling terminal, and so has no jobs of ours.


def _write(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, text.encode())
