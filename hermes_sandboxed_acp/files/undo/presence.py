"""Lets direct runs on one folder, or on one inside the other, know of each other.

Each run holds the flock of `running/RUN.jsonl` in our state. Its first line names the workspace.
A run that finds another appends a line to that one's file, so that the earlier run learns of the
later one too. `RUN.turn` exists while a turn lasts.
"""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...state import state_folder, state_home
from .store import is_held

_FOLDER = "running"


class OtherRun(NamedTuple):
    run: str
    root: Path
    in_turn: bool


def live_runs(root: Path) -> Iterator[OtherRun]:
    """The live direct runs that can write to a part of this folder."""
    for path in sorted((state_home() / _FOLDER).glob("*.jsonl")):
        try:
            if not is_held(path):
                _remove(path)
                continue
            with path.open("rb") as file:
                theirs = Path(json.loads(file.readline())["workspace"])
        except (OSError, ValueError, KeyError):
            continue
        if theirs.is_relative_to(root) or root.is_relative_to(theirs):
            yield OtherRun(path.stem, theirs, path.with_suffix(".turn").exists())


class Presence:
    def __init__(self, root: Path, run: str) -> None:
        self._root, self._run = root, run
        self._path = state_home() / _FOLDER / f"{run}.jsonl"
        self._descriptor: int | None = None
        self._read_up_to = 0

    def begin_turn(self) -> list[OtherRun]:
        """Returns the other runs, each of which is told of this one."""
        line = json.dumps({"run": self._run, "workspace": str(self._root)}).encode() + b"\n"
        if self._descriptor is None:
            # It gets its name only once it is locked, or it would be taken for a dead run's.
            draft = state_folder(_FOLDER) / f"{self._run}.draft"
            descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                self._read_up_to = os.write(descriptor, line)
                draft.replace(self._path)
            except OSError:
                os.close(descriptor)
                draft.unlink()
                raise
            self._descriptor = descriptor
        self._path.with_suffix(".turn").touch(0o600)
        others = [other for other in live_runs(self._root) if other.run != self._run]
        for other in others:
            with contextlib.suppress(OSError):
                theirs = os.open(self._path.with_stem(other.run), os.O_WRONLY | os.O_APPEND)
                with open(theirs, "wb") as file:
                    file.write(line)
        return others

    def arrivals(self) -> list[OtherRun]:
        """The runs that have begun a turn since the last call."""
        if self._descriptor is None:
            return []
        unread = os.fstat(self._descriptor).st_size - self._read_up_to
        arrived = []
        for line in os.pread(self._descriptor, unread, self._read_up_to).split(b"\n")[:-1]:
            self._read_up_to += len(line) + 1
            with contextlib.suppress(ValueError, KeyError):  # A full disk may have cut it short.
                said = json.loads(line)
                arrived.append(OtherRun(said["run"], Path(said["workspace"]), True))
        return arrived

    def end_turn(self) -> None:
        with contextlib.suppress(OSError):
            self._path.with_suffix(".turn").unlink()

    def close(self) -> None:
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                _remove(self._path)
            os.close(self._descriptor)
            self._descriptor = None


def _remove(path: Path) -> None:
    path.with_suffix(".turn").unlink(missing_ok=True)
    path.unlink(missing_ok=True)
