"""The record of one turn: both sides of all that it changed. docs/undo.md has the format.

A record is the file `turns/RUN.NUMBER.json`. While its turn lasts, it ends in `.open` instead.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

from ...errors import SandboxError
from ...records import Json
from ...state import write_atomically
from ..changes.edits import Edit, Entry
from ..git.update import GitUpdate
from .store import FORMAT, Store

T = TypeVar("T")

Modes = tuple[int | None, int | None]  # a folder's, before and after; None where it is no folder

# These fields are stored as they are.
_PLAIN = (
    *("run", "number", "began", "ended", "between_turns", "killed", "baseline"),
    *("uncovered", "flagged", "doubtful", "others", "in_git", "packs", "agent_packs"),
    *("undone", "unfinished", "stepped"),
)


@dataclass
class Step:
    """A move of the workspace from one state to another: a turn, an undo or a redo."""

    edits: dict[str, Edit] = field(default_factory=dict)
    folder_modes: dict[str, Modes] = field(default_factory=dict)
    updates: dict[str, GitUpdate] = field(default_factory=dict)  # by the path of each `.git`

    def __bool__(self) -> bool:
        return bool(self.edits or self.folder_modes or self.updates)

    def reversed(self) -> Self:
        return type(self)(
            {path: Edit(edit.after, edit.before) for path, edit in self.edits.items()},
            {path: (after, before) for path, (before, after) in self.folder_modes.items()},
            {path: update.reversed() for path, update in self.updates.items()},
        )

    def then(self, later: Self) -> Self:
        edits = _joined(_sides(self.edits), _sides(later.edits))
        updates = dict(self.updates)
        for path, update in later.updates.items():
            updates[path] = updates.get(path, GitUpdate()).then(update)
        return type(self)(
            {path: Edit(*sides) for path, sides in edits.items()},
            _joined(self.folder_modes, later.folder_modes),
            {path: update for path, update in updates.items() if update},
        )

    def as_json(self) -> Json:
        updates = {path: update.as_json() for path, update in self.updates.items()}
        return {"edits": _sides(self.edits), "folder_modes": self.folder_modes, "git": updates}

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        edits = {
            path: Edit(before and Entry(*before), after and Entry(*after))
            for path, (before, after) in stored["edits"].items()
        }
        modes = {path: (before, after) for path, (before, after) in stored["folder_modes"].items()}
        updates = {path: GitUpdate.from_json(update) for path, update in stored["git"].items()}
        return cls(edits, modes, updates)


@dataclass
class Record:
    root: Path
    run: str
    number: int
    began: float
    ended: float = 0  # It is 0 while the record is open.
    turn: Step = field(default_factory=Step)
    # What changed between two turns may be the user's work or a background process's.
    between_turns: bool = False
    killed: bool = False
    baseline: str = ""  # This names the file from which a killed turn's changes can be worked out.
    top_mode: int | None = None  # A mounted workspace had it when the turn began.
    # These changed, and one side of them could not be kept. Each has the reason.
    uncovered: dict[str, str] = field(default_factory=dict)
    flagged: dict[str, str] = field(default_factory=dict)  # as the turn's report had them
    doubtful: list[str] = field(default_factory=list)  # These changed after the run was killed.
    others: list[str] = field(default_factory=list)  # These runs worked in the folder meanwhile.
    in_git: dict[str, str] = field(default_factory=dict)  # the blob for each digest not stored
    packs: list[str] = field(default_factory=list)  # These hold those blobs, and the old commits.
    agent_packs: dict[str, list[str]] = field(default_factory=dict)  # digests, by `.git`
    # The latest undo or redo, as it was really made. The next one is its reverse.
    last_step: Step | None = None
    undone: bool = False
    unfinished: bool = False  # That step passed its checks, and may have been made in part.
    stepped: float = 0  # This is when it was made.

    @property
    def name(self) -> str:
        return f"{self.run}.{self.number}"

    @property
    def is_empty(self) -> bool:
        return not (self.turn or self.uncovered)

    @property
    def not_covered(self) -> dict[str, str]:
        """The changed paths of which not even the first side is known."""
        known = self.turn.edits.keys() | self.turn.folder_modes.keys()
        return {path: why for path, why in self.uncovered.items() if path not in known}

    def steps(self) -> list[Step]:
        return [self.turn, self.last_step] if self.last_step else [self.turn]

    def entries(self) -> Iterator[Entry]:
        """Each file and link of which the content must be kept."""
        for step in self.steps():
            for edit in step.edits.values():
                yield from (side for side in (edit.before, edit.after) if side and side.digest)

    def save(self, store: Store) -> None:
        stored = {
            "format": FORMAT,
            "workspace": str(self.root),
            **{key: getattr(self, key) for key in _PLAIN},
            "top_mode": self.top_mode,
            "turn": self.turn.as_json(),
            "last_step": None if self.last_step is None else self.last_step.as_json(),
        }
        # Writing and then renaming leaves one whole file at every moment.
        opened, closed = self._paths(store)
        path = closed if closed.exists() else opened
        write_atomically(path, json.dumps(stored).encode())
        if self.ended and path != closed:
            path.replace(closed)

    def remove(self, store: Store) -> None:
        for path in self._paths(store):
            path.unlink(missing_ok=True)

    def _paths(self, store: Store) -> tuple[Path, Path]:
        return store.turns / f"{self.name}.open", store.turns / f"{self.name}.json"


def read(path: Path) -> Record:
    """Raises SandboxError if the file is damaged, or of another version."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            message = f"{path} has format {stored['format']}, and this version reads {FORMAT}."
            raise SandboxError("undo_format", message, "Upgrade hermes-sandboxed-acp.")
        last_step = stored["last_step"]
        return Record(
            root=Path(stored["workspace"]),
            top_mode=stored.get("top_mode"),
            turn=Step.from_json(stored["turn"]),
            last_step=None if last_step is None else Step.from_json(last_step),
            **{key: stored[key] for key in _PLAIN},
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        message = f"The record {path} is damaged: {error!r}."
        raise SandboxError("undo_damaged", message, "Remove that file.") from None


def readable(store: Store, pattern: str = "*") -> list[Record]:
    """The records that can be read, oldest first. A run must not fail for another's record."""
    records = []
    for path in store.turns.glob(pattern):
        if path.suffix in (".open", ".json"):
            try:
                records.append(read(path))
            except (SandboxError, FileNotFoundError):
                continue
    return sorted(records, key=lambda record: (record.began, record.number))


def _sides(edits: Mapping[str, Edit]) -> dict[str, tuple[Entry | None, Entry | None]]:
    return {path: (edit.before, edit.after) for path, edit in edits.items()}


def _joined(
    first: Mapping[str, tuple[T, T]], second: Mapping[str, tuple[T, T]]
) -> dict[str, tuple[T, T]]:
    joined = dict(first)
    for path, (before, after) in second.items():
        joined[path] = (first[path][0] if path in first else before, after)
    return {path: sides for path, sides in joined.items() if sides[0] != sides[1]}
