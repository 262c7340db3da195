"""How `diff` prints a review or a direct turn: exactly for a program, and readably for a person."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..report.lines import Line
from ..report.patch_view import file_patches, patch_lines, stat_lines
from . import pager
from .output import say


@dataclass(frozen=True)
class PatchOutput:
    """The options `--stat` and `--no-pager`."""

    stat: bool = False
    paged: bool = True

    def print(
        self, patch: bytes, flagged: Mapping[str, str], root: Path, commits: Sequence[str] = ()
    ) -> None:
        """`commits` describes git work. It follows in the pager, or else goes to stderr."""
        is_terminal = sys.stdout.isatty()

        def lines() -> Iterator[Line]:
            view = stat_lines if self.stat else patch_lines
            yield from view(file_patches(patch, flagged), flagged)
            if is_terminal and commits:
                yield from (Line(line) for text in ("", *commits) for line in text.split("\n"))

        if is_terminal or self.stat:
            pager.show(lines, paged=self.paged and bool(patch or commits), workspace=root)
        else:
            sys.stdout.buffer.write(patch)
            sys.stdout.buffer.flush()
        if not is_terminal:
            for text in commits:
                say(text)
