"""Watches over a turn from a thread: warns of other runs, and shows that this one is alive."""

import contextlib
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from ...report import escaping
from ...report.reporter import Reporter
from .presence import OtherRun, Presence

HEARTBEAT_SECONDS = 0.2


class TurnWatch:
    def __init__(self, root: Path, reporter: Reporter, on_beat: Callable[[], None]) -> None:
        self._root, self._reporter, self._on_beat = root, reporter, on_beat
        self._presence = Presence(root, reporter.run_id)
        self._lock = threading.Lock()
        self._turn_ended: threading.Event | None = None
        self._others: set[str] = set()

    @property
    def is_in_turn(self) -> bool:
        return self._turn_ended is not None

    def begin(self) -> None:
        """Does nothing during a turn, so overlapping turns count as one."""
        # On a full disk runs cannot find each other. The recorder tells of the disk.
        with self._lock, contextlib.suppress(OSError):
            if self._turn_ended:
                return
            self._turn_ended, self._others = threading.Event(), set()
            threading.Thread(target=self._beat, args=[self._turn_ended], daemon=True).start()
            self._presence.arrivals()  # Those that matter still are found again below.
            self._meet(self._presence.begin_turn())

    def other_runs(self) -> list[str]:
        """The runs that have had a turn in this folder during ours."""
        with self._lock, contextlib.suppress(OSError):
            self._meet(self._presence.arrivals())
        return sorted(self._others)

    def end(self) -> None:
        with self._lock:
            if self._turn_ended:
                self._turn_ended.set()
                self._turn_ended = None
                self._presence.end_turn()

    def close(self) -> None:
        self.end()
        with self._lock:
            self._presence.close()

    def _beat(self, turn_ended: threading.Event) -> None:
        while not turn_ended.wait(HEARTBEAT_SECONDS):
            self._on_beat()
            self.other_runs()

    def _meet(self, others: Iterable[OtherRun]) -> None:
        for other in others:
            if other.in_turn:
                self._others.add(other.run)
            place = "this folder" if other.root == self._root else escaping.line(str(other.root))
            self._reporter.tell(
                f"Run {other.run} is also working directly in {place}, so the two runs' changes "
                "will mix. Give one of them its own worktree, or use --mode review."
            )
