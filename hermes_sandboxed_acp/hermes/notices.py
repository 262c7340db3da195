"""Holds what the sandbox has to tell the user until there is a reply to put it in.

Hermes gives a provider no other way to the user than its reply.
"""

import logging
from collections.abc import Iterable
from pathlib import Path

# The advice that this process has given already, by Hermes home.
_advised: set[tuple[Path, str]] = set()
# The notices of conversations that have ended, by Hermes home and workspace.
_handed_over: dict[tuple[Path, Path], list[str]] = {}


class PendingNotices:
    """The notices of one conversation. `folder` is its workspace, if it has one."""

    def __init__(self, home: Path, folder: Path | None) -> None:
        self._home, self._folder = home, folder
        self._waiting: list[str] = []

    def tell(self, message: str) -> None:
        if message and message not in self._waiting:
            self._waiting.append(message)

    def advise_once(self, advice: Iterable[str]) -> None:
        """Advice about the set-up is the same in every conversation, so it is not repeated."""
        for message in advice:
            if (self._home, message) not in _advised:
                _advised.add((self._home, message))
                self.tell(message)

    def take(self) -> list[str]:
        """All that waits, after what ended conversations left about the same workspace."""
        earlier = _handed_over.pop((self._home, self._folder), []) if self._folder else []
        taken, self._waiting = [*earlier, *self._waiting], []
        return taken

    def hand_over(self) -> None:
        """At the conversation's end, log what still waits, and keep it for the next reply there.

        Closing a container can bring a flagged change to light, which must not go unreported.
        """
        for message in self._waiting:
            logging.getLogger(__name__).warning("%s", message)
        if self._folder and self._waiting:
            _handed_over.setdefault((self._home, self._folder), []).extend(self._waiting)
        self._waiting = []
