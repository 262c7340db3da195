"""What the sandbox has to tell the user. Hermes gives a provider no way to them but its reply, so notices wait."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path

_advised: set[tuple[Path, str]] = set()
_left_behind: dict[tuple[Path, Path], list[str]] = {}


class Notices:
    def __init__(self, home: Path, folder: Path | None) -> None:
        self._home, self._folder = home, folder
        self._waiting: list[str] = []

    def tell(self, message: str) -> None:
        if message and message not in self._waiting:
            self._waiting.append(message)

    def advise_once(self, advice: Iterable[str]) -> None:
        for message in advice:
            if (self._home, message) not in _advised:
                _advised.add((self._home, message))
                self.tell(message)

    def take(self) -> list[str]:
        earlier = _left_behind.pop((self._home, self._folder), []) if self._folder else []
        taken, self._waiting = [*earlier, *self._waiting], []
        return taken

    def leave_behind(self) -> None:
        """What a container's end brings to light goes to the log, and to the next reply about its folder."""
        for message in self._waiting:
            logging.getLogger(__name__).warning("%s", message)
        if self._folder and self._waiting:
            _left_behind.setdefault((self._home, self._folder), []).extend(self._waiting)
        self._waiting = []


def fenced(notice: str) -> str:
    """In a fence longer than any run of backticks inside, file and host names cannot act as Markdown."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", notice))])
    return f"{fence}\nacp-sandbox: {notice}\n{fence}"
