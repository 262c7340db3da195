"""What each path of a mounted folder held when it was last seen, and where that content is kept.

It lasts from run to run, so that a start reads only the files whose status has changed. It is a
log in `baselines/`, so that a turn appends only what changed:

    {"format": 1}
    {"paths": ["a"], "stamps": [[mode], [size], [mtime], [ctime], [inode]], "kept": ["..."], ...}

A run holds the flock of its baseline. While a turn lasts it keeps the file's time fresh, so that
after a kill that time says when the run died.
"""

import contextlib
import fcntl
import json
import os
import secrets
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from pathlib import Path
from stat import S_ISDIR, S_ISLNK
from typing import Any, NamedTuple, Self

from ..changes.edits import FOLDER, Entry, file_entry
from ..path_table import PathTable
from ..walk import MODE, SIZE
from .store import FORMAT, Store, room_for

# A stamp is the start of the scan's entry. The rest of that need not survive a restart.
STAMP_LENGTH = 5
Stamp = tuple[int, ...]

PATHS_IN_A_LINE = 2000  # This bounds the memory that reading and writing take.

_NOT_KEPT = "!"
_DIGEST_LENGTH = 64
_SLACK_ROWS = 1000


class Seen(NamedTuple):
    """One path. `kept` is one short string, because a start loads one for every file.

    ""              a folder
    "DIGEST"        the content is in the store
    "DIGEST BLOB"   git holds it
    "!REASON"       it is not kept
    """

    stamp: Stamp
    kept: str

    @classmethod
    def not_kept(cls, stamp: Stamp, reason: str) -> Self:
        return cls(stamp, _NOT_KEPT + reason)

    @property
    def why_not_kept(self) -> str:
        return self.kept[1:] if self.kept.startswith(_NOT_KEPT) else ""

    @property
    def digest(self) -> str:
        return "" if self.why_not_kept else self.kept.partition(" ")[0]

    @property
    def blob(self) -> str:
        return "" if self.why_not_kept else self.kept.partition(" ")[2]

    @property
    def folder_mode(self) -> int | None:
        return self.stamp[MODE] & 0o3777 if S_ISDIR(self.stamp[MODE]) else None

    @property
    def entry(self) -> Entry | None:
        """None if the content is not kept."""
        mode, size = self.stamp[MODE], self.stamp[SIZE]
        if self.why_not_kept:
            return None
        if S_ISDIR(mode):
            return FOLDER
        if S_ISLNK(mode):
            return Entry("link", 0, self.digest, size)
        return file_entry(mode, self.digest, size)


class Baseline:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.stamps: PathTable[Stamp] = PathTable()
        self.kept: PathTable[str] = PathTable()
        # Nothing at or below these paths is listed above. Each has the reason.
        self.left_out: dict[str, str] = {}
        self.packs: list[str] = []  # These hold the blobs.
        self._descriptor: int | None = None
        self._room: int | None = None  # It is added up when it is first needed.
        self._rows = 0
        self._is_torn = False

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises ValueError if the file makes no sense."""
        baseline = cls(path)
        try:
            with path.open("rb") as file:
                if json.loads(file.readline())["format"] != FORMAT:
                    raise ValueError("another version wrote it")
                for line in file:
                    baseline._is_torn = not line.endswith(b"\n")
                    if not baseline._is_torn:
                        baseline._replay(json.loads(line))
        except (LookupError, TypeError, AttributeError):
            raise ValueError("it is damaged") from None
        return baseline

    @classmethod
    def take(cls, store: Store, reserved: Collection[str]) -> Self:
        """The latest baseline for a new run: itself if it is free, or else a copy of it.

        The `reserved` ones are still needed for killed turns. The caller holds the store's lock.
        """
        paths = sorted(store.baselines.glob("*.jsonl"), key=lambda path: -path.stat().st_mtime_ns)
        baseline = cls(store.baselines / _new_name())
        for path in paths:
            with contextlib.suppress(ValueError):
                baseline = cls.read(path)
                break
        if baseline.path not in paths or baseline.path.name in reserved or not baseline._lock():
            baseline.path = store.baselines / _new_name()
            baseline.rewrite()
        elif baseline._is_torn or baseline._rows > 2 * len(baseline.stamps) + _SLACK_ROWS:
            baseline.rewrite()
        return baseline

    def get(self, path: str) -> Seen | None:
        return Seen(self.stamps[path], self.kept[path]) if path in self.stamps else None

    def room_without(self, paths: Iterable[str] = ()) -> int:
        """The room that the copies of all other paths take."""
        if self._room is None:
            copied = (path for path, kept in self.kept.items() if len(kept) == _DIGEST_LENGTH)
            self._room = self._room_of(copied)
        return self._room - self._room_of(paths)

    def update(self, seen: Mapping[str, Seen], gone: Collection[str] = ()) -> None:
        """Also stores `left_out` and `packs`. After an OSError the baseline must be closed."""
        rest = None if self._room is None else self.room_without({*seen, *gone})
        self.stamps.update((path, one.stamp) for path, one in seen.items())
        self.kept.update((path, one.kept) for path, one in seen.items())
        self._forget(gone)
        self._room = None if rest is None else rest + self._room_of(seen)
        self._append(self._line(seen, gone))

    def rewrite(self) -> None:
        """Starts the log afresh, with only what holds now."""
        self.close()
        draft = self.path.with_suffix(".draft")
        self._descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            self._append({"format": FORMAT})
            paths = iter(self.stamps)
            while some := list(islice(paths, PATHS_IN_A_LINE)):
                self._append(self._line(some, ()))
            self._append(self._line((), ()))
            draft.replace(self.path)
        except OSError:
            self.close()
            draft.unlink()
            raise

    def note_alive(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.path)

    def close(self) -> None:
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            with contextlib.suppress(OSError):
                os.close(descriptor)

    def _lock(self) -> bool:
        self._descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
        return self._descriptor is not None

    def _replay(self, line: dict[str, Any]) -> None:
        stamps = zip(*line["stamps"], strict=True)
        self.stamps.update(zip(line["paths"], stamps, strict=True))
        self.kept.update(zip(line["paths"], line["kept"], strict=True))
        self._forget(line["gone"])
        self.left_out, self.packs = line["left_out"], line["packs"]
        self._rows += 1 + len(line["paths"]) + len(line["gone"])

    def _room_of(self, paths: Iterable[str]) -> int:
        copied = (path for path in paths if len(self.kept.get(path, "")) == _DIGEST_LENGTH)
        return sum(room_for(self.stamps[path][SIZE]) for path in copied)

    def _forget(self, paths: Collection[str]) -> None:
        for path in paths:
            self.stamps.pop(path, None)
            self.kept.pop(path, None)

    def _line(self, paths: Collection[str], gone: Collection[str]) -> dict[str, object]:
        # Columns are several times faster to parse than an object for each path.
        return {
            "paths": list(paths),
            "stamps": list(zip(*(self.stamps[path] for path in paths), strict=True)),
            "kept": [self.kept[path] for path in paths],
            "gone": list(gone),
            "left_out": self.left_out,
            "packs": self.packs,
        }

    def _append(self, line: Mapping[str, object]) -> None:
        assert self._descriptor is not None
        data = memoryview(json.dumps(line, separators=(",", ":")).encode() + b"\n")
        while data:
            data = data[os.write(self._descriptor, data) :]


def _new_name() -> str:
    return f"{secrets.token_hex(8)}.jsonl"
