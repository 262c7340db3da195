"""Finds, in what a turn's commands print, those that were not found, and words the remedy.

It also shows that output to `refused_ports.py`. The output is hostile. Only a few short names of
plain letters and a few numbers are kept from it, and the work on each piece is bounded.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from ..policy.commands import toolchains
from . import refused_ports

T = TypeVar("T")

_MOST_NAMES = 8
_LONGEST_LINE = 400
_MOST_LINES_OF_A_PIECE = 200

# Output is searched for these first, which is many times faster than any pattern.
_HINTS = (b"not found", b"No such file", b"ENOENT", b"Failed to spawn", b"could be found")
_NAME = r"([A-Za-z0-9_][A-Za-z0-9_.+-]{0,39})"
_PATTERNS = (
    rf"(?:^|: ){_NAME}: command not found\s*\n",  # bash
    rf"(?:sh|: \d+|: exec): {_NAME}: not found",  # dash, ash, and bash's exec
    rf"command not found: {_NAME}\s",  # zsh
    rf"\benv: \W{_NAME}\W: No such file",  # the first line of a script
    rf"^cannot run {_NAME}: No such file",  # our supervisor
    rf"\bspawn(?:Sync)? {_NAME} ENOENT",  # Node
    rf"Failed to spawn: `?{_NAME}`?\n",  # uv
    rf"linker `{_NAME}` not found",  # rustc
    rf"no '{_NAME}' command could be found",  # gradlew
)
# Make and Python say the same of a missing file, so here only the name of a known tool counts.
_DOUBTFUL_PATTERNS = (
    rf"^make(?:\[\d+\])?: {_NAME}: No such file",
    rf"No such file or directory: '{_NAME}'",
    rf"command '{_NAME}' failed: No such file",
)


class MissingCommands:
    """The commands that one turn did not find, and the local ports that it found closed."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.ports: list[int] = []

    def scan(self, text: str) -> None:
        """Take output that is whole lines."""
        self._scan(text.encode(errors="replace") + b"\n")

    def reader(self) -> Callable[[bytes], None]:
        """A function that takes one stream in pieces, which may end in the middle of a line."""
        unfinished = b""

        def read(piece: bytes) -> None:
            nonlocal unfinished
            data = unfinished + piece
            self._scan(data)
            unfinished = data[-_LONGEST_LINE:].rpartition(b"\n")[2]

        return read

    def notice(self, own_image: str | None) -> str:
        """One line, or nothing. `own_image` is the image's name, if we do not build it."""
        if not self.names:
            return ""
        remedy = toolchains.remedy(self.names, own_image)
        return f"Not found in the sandbox: {', '.join(self.names)}. {remedy}"

    def ports_notice(self, publish: Sequence[str] = ()) -> str:
        """One line, or nothing. `publish` is `network.publish`."""
        return refused_ports.refused_ports_notice(self.ports, publish) if self.ports else ""

    def _scan(self, data: bytes) -> None:
        _collect(self.names, _name_in, _lines_with(_HINTS, data))
        _collect(self.ports, refused_ports.refused_port_in, _lines_with(refused_ports.HINTS, data))


def _collect(found: list[T], find: Callable[[str], T | None], lines: Iterator[str]) -> None:
    while len(found) < _MOST_NAMES and (line := next(lines, None)):
        if (item := find(line)) and item not in found:
            found.append(item)


def _lines_with(hints: Sequence[bytes], data: bytes) -> Iterator[str]:
    for hint in hints:
        found = -1
        for _ in range(_MOST_LINES_OF_A_PIECE):
            if (found := data.find(hint, found + 1)) < 0:
                break
            before = data[max(found - _LONGEST_LINE, 0) : found].rpartition(b"\n")[2]
            rest, newline, _more = data[found : found + _LONGEST_LINE].partition(b"\n")
            yield (before + rest + newline).decode(errors="replace")


def _name_in(line: str) -> str | None:
    for pattern in (*_PATTERNS, *_DOUBTFUL_PATTERNS):
        match = re.search(pattern, line)
        if match and (pattern in _PATTERNS or toolchains.is_known(match[1])):
            return match[1]
    return None
