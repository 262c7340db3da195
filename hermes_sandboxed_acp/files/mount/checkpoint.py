"""Keeps a run's baseline on disk, so that the next run can write the report if this one is killed.

The file is `checkpoints/WORKSPACE-RANDOM.jsonl` in the state folder. Its owner holds an flock on
it, which the kernel releases however the owner ends. A checkpoint that can be locked therefore
belongs to a dead run, and one that cannot belongs to a live one. A run that ends in good order
deletes its own.

It is a log, so that a turn appends only what changed and never rewrites a large tree:

    {"format": 1, "run_id": "...", "workspace": "/home/me/project"}
    {"paths": ["a", "b"], "modes": [...], "sizes": [...], "ctimes": [...], "gone": [], ...}
    {"in_turn": true}
    {"paths": ["b"], ..., "batch": 1, "changes": [{"path": "b", "change": "modified", ...}]}
    {"in_turn": false, "reported": 1}

The changes that each rescan finds form a numbered batch, which counts as unreported until a later
line says otherwise. The file's modification time says when the owner was last known to be alive.
Nothing is synced: this guards against the death of a process, not a loss of power.
"""

import fcntl
import json
import os
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import BinaryIO

from ...records import Change, Json
from ...state import folder_key, state_folder, state_home
from ..walk import CTIME, MODE, SIZE, Entry
from .tracker import Baseline

FORMAT = 1
MAX_AGE_SECONDS = 90 * 24 * 3600  # Many a workspace, such as a CI job's, never has another run.

_FOLDER = "checkpoints"
_PATHS_IN_A_LINE = 5000
_MAX_MANIFEST_BYTES = 32 << 10  # A larger one is not stored, so any change to it is flagged.


class CheckpointWriter:
    """Writing never raises. After a failure, `error` is set and the run goes on without it."""

    def __init__(self, root: Path, run_id: str) -> None:
        self._root, self._run_id = root, run_id
        self._descriptor: int | None = None
        self._path = ""
        self.error: OSError | None = None

    def save(
        self,
        baseline: Baseline,
        closed: Iterable[str],
        paths: Collection[str],
        batch: int = 0,
        changes: Sequence[Change] = (),
    ) -> None:
        """Record the present state of `paths`. Rescans stay out of the `closed` folders."""
        tree = baseline.tree
        present = {path: tree.entries[path] for path in paths if path in tree.entries}
        line = _columns(baseline, present) | {
            "gone": [path for path in paths if path not in present],
            "folders": {
                "closed": sorted(closed),
                "opaque": sorted(tree.opaque),
                "dependencies": tree.dependencies,
                "repositories": tree.repositories,
                "whole": baseline.whole_folders,
            },
        }
        if changes:
            line |= {"batch": batch, "changes": [vars(change) for change in changes]}
        self._append_baseline(line)

    def save_whole(self, baseline: Baseline) -> None:
        """Record every path, in lines of a bounded size. They count once `save` has followed."""
        entries = iter(baseline.tree.entries.items())
        while some := dict(islice(entries, _PATHS_IN_A_LINE)):
            self._append_baseline(_columns(baseline, some) | {"gone": [], "folders": {}})

    def note_turn_began(self) -> None:
        self._append({"in_turn": True})

    def note_turn_reported(self, last_batch: int) -> None:
        self._append({"in_turn": False, "reported": last_batch})

    def note_alive(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                os.utime(self._descriptor)

    def close(self, *, keep: bool) -> None:
        """With `keep`, the file stays for the next run, as if we had been killed just now."""
        if self._descriptor is None:
            return
        if keep:
            self.note_alive()
        else:
            with suppress(OSError):
                os.unlink(self._path)
        descriptor, self._descriptor = self._descriptor, None
        with suppress(OSError):  # NFS reports a failed write as late as this.
            os.close(descriptor)

    def _append_baseline(self, line: Json) -> None:
        if self._descriptor is None and not self.error:
            self._create()
        self._append(line)

    def _create(self) -> None:
        try:
            folder = state_folder(_FOLDER)
            _remove_expired(folder)
            prefix = f"{folder_key(self._root)}-"
            self._descriptor, self._path = tempfile.mkstemp(".jsonl", prefix, folder)
            fcntl.fcntl(self._descriptor, fcntl.F_SETFL, os.O_APPEND)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        except OSError as error:
            self.error = error
        self._append({"format": FORMAT, "run_id": self._run_id, "workspace": str(self._root)})

    def _append(self, line: Json) -> None:
        """After a failure nothing more is written, so only the last line can be incomplete."""
        if self._descriptor is None or self.error:
            return
        data = json.dumps(line, separators=(",", ":")).encode() + b"\n"
        try:
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            self.error = error


@dataclass
class Checkpoint:
    """What a run knew when it ended."""

    run_id: str
    last_alive_ns: int
    in_turn: bool = False
    # Each path's row in the three columns below. A path that changes gets a new row.
    rows: dict[str, int] = field(default_factory=dict)
    modes: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    ctimes: list[int] = field(default_factory=list)
    manifests: dict[str, bytes | None] = field(default_factory=dict)
    # As `CheckpointWriter.save` wrote it. It is empty if the run died before its first baseline.
    folders: Json = field(default_factory=dict)
    unreported: dict[int, list[Change]] = field(default_factory=dict)  # by batch


def abandoned(root: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """Each checkpoint of this workspace whose owner is gone, locked until the next is asked for."""
    for path in sorted((state_home() / _FOLDER).glob(f"{folder_key(root)}-*.jsonl")):
        try:
            file = path.open("r+b")  # On NFS an exclusive lock needs a file that is writable.
        except OSError:
            continue  # Another run has just dealt with it.
        with file:
            if _claim(file):
                yield path, file


def read(file: BinaryIO) -> Checkpoint | None:
    """None if not even the first line is whole. Raises ValueError if the file makes no sense."""
    lines = (json.loads(line) for line in file if line.endswith(b"\n"))
    try:
        header = next(lines, None)
        if header is None:
            return None
        if header["format"] != FORMAT:
            raise ValueError("another version wrote it")
        checkpoint = Checkpoint(header["run_id"], os.fstat(file.fileno()).st_mtime_ns)
        for line in lines:
            _replay(line, checkpoint)
    except (KeyError, TypeError, AttributeError):
        raise ValueError("it is damaged") from None
    return checkpoint


def _replay(line: Json, checkpoint: Checkpoint) -> None:
    checkpoint.in_turn = line.get("in_turn", checkpoint.in_turn)
    if "paths" in line:
        if len({len(line[column]) for column in ("paths", "modes", "sizes", "ctimes")}) != 1:
            raise ValueError("it is damaged")
        checkpoint.rows.update(zip(line["paths"], count(len(checkpoint.modes))))
        checkpoint.modes += line["modes"]
        checkpoint.sizes += line["sizes"]
        checkpoint.ctimes += line["ctimes"]
        for path in line["gone"]:
            checkpoint.rows.pop(path, None)
        if checkpoint.manifests:
            for path in (*line["paths"], *line["gone"]):
                checkpoint.manifests.pop(path, None)
        for path, text in line["manifests"].items():
            checkpoint.manifests[path] = text.encode("latin-1")
        checkpoint.folders = line["folders"]
    if "changes" in line:
        checkpoint.unreported[line["batch"]] = [Change(**change) for change in line["changes"]]
    for batch in list(checkpoint.unreported):
        if batch <= line.get("reported", 0):
            del checkpoint.unreported[batch]


def _columns(baseline: Baseline, entries: Mapping[str, Entry]) -> Json:
    """Columns are several times faster to encode than an object for each path.

    Inode and device numbers are left out, because they need not survive a restart.
    """
    return {
        "paths": list(entries),
        "modes": [entry[MODE] for entry in entries.values()],
        "sizes": [entry[SIZE] for entry in entries.values()],
        "ctimes": [entry[CTIME] for entry in entries.values()],
        "manifests": _stored_manifests(baseline, entries),
    }


def _stored_manifests(baseline: Baseline, wanted: Collection[str]) -> dict[str, str]:
    """Latin-1 turns any bytes into text that JSON can hold, and back."""
    return {
        path: content.decode("latin-1")
        for path, content in baseline.manifests.items()
        if path in wanted and content is not None and len(content) <= _MAX_MANIFEST_BYTES
    }


def _claim(file: BinaryIO) -> bool:
    # An owner locks its file before it writes, so an empty one may be about to be locked.
    if os.fstat(file.fileno()).st_size == 0:
        return False
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    # Another run may have reported and deleted it between our open and our lock.
    return os.fstat(file.fileno()).st_nlink > 0


def _remove_expired(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > MAX_AGE_SECONDS:
                path.unlink()
