"""What our state holds for one private git directory, and how that is made fit for a new agent.

    git/         the private directory, which is all that a container can write to
    history/     its read-only objects; see `history.py`
    seed/        the files that a fresh `git/` starts with, kept so that a start need not make them
    base.json    the state that `git/` last had in common with the host
    record.json  the rest of what we know

An agent may leave anything in `git/`. So the next one gets a new folder, unless the old one holds
work that the host lacks. Then all but that work is removed: no hook, config, link or lock stays.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from stat import S_ISREG
from typing import Any

from ...state import write_atomically
from .. import nofollow
from ..walk import MODE, MTIME, walk
from . import reading
from .private_files import PrivateFiles
from .repositories import Repository
from .update import GitState, GitUpdate, Index, IndexEntry, Staged, StashEntry

FORMAT = 1
ALTERNATES = "objects/info/alternates"

_PATHS_IN_A_LINE = 5000
_COMMITS = (
    r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/pack-[0-9a-f]+\.(pack|idx))"
    r"|HEAD|packed-refs|refs/.*|logs/.*|shallow"
)
_OPERATIONS = (
    r"index|sharedindex\.[0-9a-f]+|[A-Z_]+_HEAD|AUTO_MERGE|(MERGE|BISECT)_[A-Z_]+|SQUASH_MSG"
    r"|(rebase-merge|rebase-apply|sequencer)/.*"
)


@dataclass(frozen=True)
class Record:
    path: str  # of the `.git`, relative to the workspace
    common: str  # the real git directory
    run_id: str = ""
    mode: str = ""  # of that run
    # Whether an agent may have put work here that must go to the host. A copy's goes by its review.
    goes_home: bool = False
    seeded: str = ""  # a digest of all that `seed/` was made from
    settled: str = ""  # the signature that `git/` had when its work was last taken
    unfinished: str = ""  # the agent's merge, rebase or the like
    refused: bool = False  # whether it holds commits that the host did not take
    wrecked: bool = False  # whether the agent has made it useless as a repository
    written: Mapping[str, str] = field(default_factory=dict)  # our config, to tell the agent's
    # The hidden and protected files that have yet to be updated, as the JSON of a `GitUpdate`.
    guarded: Mapping[str, Any] = field(default_factory=dict)

    @property
    def may_hold_work(self) -> bool:
        return bool(self.goes_home or self.unfinished or self.refused)


class UnreadableRecord(OSError):
    """Another version wrote it, or it is damaged. There may be work beside it, so it is left."""


def load_record(folder: Path) -> Record | None:
    try:
        stored = json.loads((folder / "record.json").read_bytes())
        if stored.pop("format") == FORMAT:
            return Record(**stored)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        pass
    raise UnreadableRecord(f"{folder / 'record.json'} cannot be read")


class Home:
    """`owner` is the container's user."""

    def __init__(self, folder: Path, record: Record, owner: tuple[int, int]) -> None:
        self.folder, self.record, self._owner = folder, record, owner
        self.files = PrivateFiles(folder / "git", owner)
        self.history, self.pack = folder / "history", folder / "incoming.pack"
        self._seed = PrivateFiles(folder / "seed", (os.geteuid(), os.getegid()))
        self._base: GitState | None = None

    def note(self, **fields: Any) -> None:
        record = replace(self.record, **fields)
        if record != self.record:
            stored = {"format": FORMAT, **asdict(record)}
            write_atomically(self.folder / "record.json", json.dumps(stored).encode())
            self.record = record

    @property
    def base(self) -> GitState:
        """It is as large as the index, so it is read only once something has moved."""
        if self._base is None:
            self._base = _load_state(self.folder / "base.json")
        return self._base

    @base.setter
    def base(self, state: GitState) -> None:
        write_atomically(self.folder / "base.json", _state_lines(state))
        self._base = state

    @property
    def guarded_moves(self) -> Mapping[str, tuple[Staged, Staged]]:
        return GitUpdate.from_json(self.record.guarded).index if self.record.guarded else {}

    def signature(self) -> str:
        return reading.signature(Repository(self.files.folder, self.files.folder))

    def holds_work(self) -> bool:
        record = self.record
        is_untaken = record.goes_home and self.signature() != record.settled
        return bool(record.unfinished or record.refused or is_untaken)

    def empty(self) -> None:
        """The folder is a new one, so a container that is still dying cannot reach it."""
        self.note(
            goes_home=False, settled="", unfinished="", refused=False, wrecked=False, guarded={}
        )
        self.files.start_afresh()

    def tidy(self) -> None:
        is_settled = self.signature() == self.record.settled
        _keep_only(self.files, f"{_COMMITS}|{_OPERATIONS}")
        for name in ("config", ALTERNATES):  # Without them it would seem wrecked after a kill.
            self.files.write(name, os.fsencode(self.record.written[name]))
        if is_settled:
            self.note(settled=self.signature())

    def set_aside(self, destination: Path, algorithm: str) -> None:
        """Moves `git/` away, as a repository with a config of ours that the user can fetch from."""
        _make_bare(self.files, algorithm)
        self.files.write(ALTERNATES, os.fsencode(f"{self.record.common}/objects\n"))
        self.files.folder.rename(destination)

    def set_aside_clone(self, name: str, destination: Path) -> None:
        """The same for a repository that the agent cloned to `name` in `git/`."""
        clone = self.files.folder / name
        nofollow.open_up(clone.parent)
        nofollow.open_up(clone)
        with nofollow.open_folder(clone.parent) as parent:
            os.rename(clone.name, destination, src_dir_fd=parent)
        if not nofollow.is_folder(destination):
            destination.unlink()
            raise NotADirectoryError(f"{name} is no longer a folder")
        algorithm = reading.hash_name(Repository(destination, destination))
        _make_bare(PrivateFiles(destination, self._owner), algorithm)

    def make_seed(
        self, files: Mapping[str, bytes], index: bytes | None, time: int | None, state: GitState
    ) -> None:
        self.note(seeded="")
        self._seed.start_afresh()
        for name, content in files.items():
            self._seed.write(name, content)
        self._seed.write("index", index, time)
        write_atomically(self.folder / "seed.json", _state_lines(state))

    def fill_from_seed(self) -> dict[str, bytes]:
        """Fills the empty `git/`, and returns the files."""
        files = {}
        for name, entry in walk(self._seed.folder)[0].items():
            if S_ISREG(entry[MODE]):
                files[name] = (self._seed.folder / name).read_bytes()
                self.files.write(name, files[name], entry[MTIME])
        _make_folders(self.files)
        # Both files are only ever replaced, so they can be one.
        (self.folder / "base.json").unlink(missing_ok=True)
        try:
            os.link(self.folder / "seed.json", self.folder / "base.json")
        except OSError:  # Some file systems have no hard links.
            write_atomically(self.folder / "base.json", (self.folder / "seed.json").read_bytes())
        self._base = None
        return files


def _make_bare(files: PrivateFiles, algorithm: str) -> None:
    _keep_only(files, _COMMITS)
    config = "[core]\nbare = true\n"
    if algorithm != "sha1":
        config += f"repositoryFormatVersion = 1\n[extensions]\nobjectFormat = {algorithm}\n"
    files.write("config", config.encode())


def _keep_only(files: PrivateFiles, pattern: str) -> None:
    kept = re.compile(pattern)
    files.keep_only(lambda name: bool(kept.fullmatch(name)) and not name.endswith(".lock"))
    _make_folders(files)


def _make_folders(files: PrivateFiles) -> None:
    for name in ("hooks", "objects/pack", "refs/heads", "refs/tags"):
        with files.opened(name):
            pass


def _state_lines(state: GitState) -> Iterator[bytes]:
    """One line of JSON. The index goes on in further lines, so that it is never unpacked whole."""
    yield json.dumps(vars(state) | {"index": {}}).encode() + b"\n"
    entries = iter(state.index.items())
    while some := dict(islice(entries, _PATHS_IN_A_LINE)):
        yield json.dumps(some).encode() + b"\n"


def _load_state(path: Path) -> GitState:
    try:
        with path.open("rb") as file:
            stored, index = json.loads(file.readline()), Index()
            for some in chain([stored["index"]], map(json.loads, file)):
                index.update((p, tuple(map(IndexEntry._make, rows))) for p, rows in some.items())
        stash = tuple(map(StashEntry._make, stored["stash"]))
        return GitState(stored["refs"], stash, index, stored["unfinished"])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UnreadableRecord("the state that it started from is damaged") from None
