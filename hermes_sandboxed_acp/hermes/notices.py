"""Holds what the sandbox has to tell the user until there is a reply to put it in.

A reply is the one way to the user that a provider has on every surface of Hermes.
"""

import logging
from collections.abc import Iterable
from pathlib import Path

# A review's count of waiting files, which the next turn's report makes out of date.
_REVIEW_STATUS = "Your folder is untouched."
_MAX_HANDED_OVER = 50

# A Hermes home and a workspace. Without a workspace, any conversation in that home will do.
_Place = tuple[Path, Path | None]

# The advice that this process has given already, by Hermes home.
_advised: set[tuple[Path, str]] = set()
# The notices that no reply of their own conversation could take.
_handed_over: dict[_Place, list[str]] = {}


class PendingNotices:
    """The notices of one conversation. `folder` is its workspace, if it has one."""

    def __init__(self, home: Path, folder: Path | None) -> None:
        self._home, self._folder = home, folder
        self._waiting: list[str] = []
        self._is_over = False

    def tell(self, message: str) -> None:
        if message and message not in self._waiting:
            self._waiting.append(message)
        if self._is_over:
            self.hand_over()

    def tell_report(self, report: str) -> None:
        """Add a turn's report. What earlier ones said of the review's state no longer holds."""
        earlier, self._waiting = self._waiting, []
        for notice in earlier:
            lines = notice.split("\n")
            self.tell("\n".join(line for line in lines if not line.startswith(_REVIEW_STATUS)))
        self.tell(report)

    def advise_once(self, advice: Iterable[str]) -> None:
        """Advice about the set-up is the same in every conversation, so it is not repeated."""
        for message in advice:
            if (self._home, message) not in _advised:
                _advised.add((self._home, message))
                self.tell(message)

    def take(self) -> list[str]:
        """All that waits, after what side requests and ended conversations left for it."""
        places = dict.fromkeys([(self._home, None), (self._home, self._folder)])
        earlier = [notice for place in places for notice in _handed_over.pop(place, [])]
        taken, self._waiting = [*earlier, *self._waiting], []
        return taken

    def hand_over(self) -> None:
        """From now on, log each notice and keep it for the next reply about this workspace.

        Call it before the container is closed. That can bring a flagged change to light, which must
        not go unreported even if Hermes exits before the container has gone.
        """
        self._is_over = True
        for message in self._waiting:
            logging.getLogger(__name__).warning("%s", message)
        if self._folder and self._waiting:
            _keep((self._home, self._folder), self._waiting)
        self._waiting = []

    def hand_to_any_reply(self, heading: str) -> None:
        """For a side request, whose own reply the user never sees. Each is told only once."""
        told, self._waiting = self._waiting, []
        self.advise_once(f"{heading}\n{message}" for message in told)
        _keep((self._home, None), self._waiting)
        self._waiting = []


def _keep(place: _Place, notices: list[str]) -> None:
    if notices:
        _handed_over[place] = [*_handed_over.get(place, ()), *notices][-_MAX_HANDED_OVER:]


def take_untold() -> list[tuple[Path, str]]:
    """For the end of the process: each notice that found no reply, with its Hermes home."""
    untold = [(home, notice) for (home, _), kept in _handed_over.items() for notice in kept]
    _handed_over.clear()
    return untold
