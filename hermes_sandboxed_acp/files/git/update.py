"""What a repository holds besides its objects, and the difference between two such states.

A `GitUpdate` is the one form in which an agent's git work travels: at the end of a direct turn, in
a pending review, and in a record for `undo`. It names both sides of each move, so it is applied by
compare-and-swap, and its reverse takes it back. Nothing here does I/O.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

from ..path_table import PathTable

T = TypeVar("T")

HEAD = "HEAD"
SYMBOLIC = "ref: "  # HEAD holds this and the name of a branch, or else a commit's id.
# Apart from HEAD and the stash, no other kind of ref ever comes back from the agent.
RETURNING_PREFIXES = ("refs/heads/", "refs/tags/")
STASH = "refs/stash"
GITLINK = 0o160000  # the mode of a submodule's entry

_MAX_SYMBOLIC_STEPS = 5  # as in git


class StashEntry(NamedTuple):
    commit: str
    message: str


class IndexEntry(NamedTuple):
    """One stage of one path. A path in conflict has up to three."""

    mode: int
    object_id: str
    stage: int = 0
    intent_to_add: bool = False


class Position(NamedTuple):
    """Where a checkout stands."""

    head: str = ""  # what HEAD holds
    commit: str = ""  # It is empty on a branch that has no commit yet.

    @property
    def branch(self) -> str:
        """Its full name, or nothing if HEAD is detached."""
        return self.head.removeprefix(SYMBOLIC) if self.head.startswith(SYMBOLIC) else ""


Stash = tuple[StashEntry, ...]  # newest first
Staged = tuple[IndexEntry, ...]  # empty if the path is not in the index


class Index(PathTable[Staged]):
    """The entries of an index, by path."""

    @staticmethod
    def _to_plain(value: Staged) -> object:
        return tuple(map(tuple, value))

    @staticmethod
    def _from_plain(plain: Any) -> Staged:
        return tuple(map(IndexEntry._make, plain))

    @classmethod
    def of(cls, entries: Mapping[str, Staged]) -> Self:
        """A copy of `entries`."""
        return entries.copy() if isinstance(entries, cls) else cls(entries)


@dataclass(frozen=True)
class GitState:
    refs: Mapping[str, str]  # HEAD, and every other ref but the stash, by its full name
    stash: Stash = ()
    index: Mapping[str, Staged] = field(default_factory=dict)
    unfinished: str = ""  # "merge", "rebase", "cherry-pick", "revert", "am", "bisect" or nothing

    @property
    def position(self) -> Position:
        head = commit = self.refs.get(HEAD, "")
        for _ in range(_MAX_SYMBOLIC_STEPS):
            if commit.startswith(SYMBOLIC):
                commit = self.refs.get(commit.removeprefix(SYMBOLIC), "")
        return Position(head, commit)

    @property
    def tips(self) -> set[str]:
        """The ids that its refs and its stash name."""
        values = (*self.refs.values(), *(entry.commit for entry in self.stash))
        return {value for value in values if not value.startswith(SYMBOLIC)}

    def after(self, update: "GitUpdate") -> Self:
        """This state with the update's second sides laid over it."""
        refs = {**self.refs, **{name: new for name, (_, new) in update.refs.items()}}
        index = Index.of(self.index)
        for path, (_, new) in update.index.items():
            if new:
                index[path] = new
            else:
                index.pop(path, None)
        stash = update.stash[1] if update.stash[0] != update.stash[1] else self.stash
        unfinished = "" if update.concludes else self.unfinished
        return type(self)(_present(refs), stash, index, unfinished)


@dataclass(frozen=True)
class GitUpdate:
    """Each value is a pair: before and after. A ref that does not exist is the empty string."""

    refs: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    stash: tuple[Stash, Stash] = ((), ())
    index: Mapping[str, tuple[Staged, Staged]] = field(default_factory=dict)
    # The changes to HEAD and the index make sense only from here. Empty if that is not known.
    position: tuple[Position, Position] = field(default=(Position(), Position()), compare=False)
    concludes: bool = False  # It ends the merge, cherry-pick or revert that the user began.

    def __bool__(self) -> bool:
        return bool(self.refs or self.index or self.stash[0] != self.stash[1] or self.concludes)

    @classmethod
    def between(cls, before: GitState, after: GitState) -> Self:
        stash = (before.stash, after.stash) if before.stash != after.stash else ((), ())
        refs = _differences(before.refs, after.refs)
        old, new = Index.of(before.index), Index.of(after.index)
        index = {
            path: (old.get(path, ()), new.get(path, ())) for path in sorted(new.differing(old))
        }
        return cls(refs, stash, index, (before.position, after.position))

    def reversed(self) -> Self:
        refs, index = _swapped(self.refs), _swapped(self.index)
        return type(self)(refs, self.stash[::-1], index, self.position[::-1])

    def then(self, later: Self) -> Self:
        """One update that does this one and then `later`."""
        stashes = [pair for pair in (self.stash, later.stash) if pair[0] != pair[1]]
        stash = (stashes[0][0], stashes[-1][1]) if stashes else ((), ())
        refs, index = _joined(self.refs, later.refs), _joined(self.index, later.index)
        known = [pair for pair in (self.position, later.position) if pair[0].head]
        position = (known[0][0], known[-1][1]) if known else self.position
        return type(self)(refs, stash, index, position, self.concludes or later.concludes)

    def as_json(self) -> dict[str, Any]:
        """Part of two stored formats, those of reviews and of `undo`. They carry the version."""
        return {**vars(self), "refs": dict(self.refs), "index": dict(self.index)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Raises KeyError, TypeError or ValueError if it is not what `as_json` gives."""
        refs = {name: (before, after) for name, (before, after) in stored["refs"].items()}
        old_stash, new_stash = (tuple(map(StashEntry._make, side)) for side in stored["stash"])
        index = {
            path: (tuple(map(IndexEntry._make, before)), tuple(map(IndexEntry._make, after)))
            for path, (before, after) in stored["index"].items()
        }
        start, end = map(Position._make, stored.get("position", cls.position))
        return cls(refs, (old_stash, new_stash), index, (start, end), bool(stored.get("concludes")))


def blobs_of(staged: Staged) -> list[str]:
    """A submodule's commit is not in this repository."""
    return [entry.object_id for entry in staged if entry.mode != GITLINK]


def _present(values: Mapping[str, T]) -> dict[str, T]:
    return {name: value for name, value in values.items() if value}


def _differences(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    names = {name for name, _ in before.items() ^ after.items()}
    return {name: (before.get(name, ""), after.get(name, "")) for name in sorted(names)}


def _swapped(pairs: Mapping[str, tuple[T, T]]) -> dict[str, tuple[T, T]]:
    return {name: (after, before) for name, (before, after) in pairs.items()}


def _joined(
    first: Mapping[str, tuple[T, T]], second: Mapping[str, tuple[T, T]]
) -> dict[str, tuple[T, T]]:
    joined = dict(first)
    for name, (before, after) in second.items():
        joined[name] = (first[name][0] if name in first else before, after)
    return {name: pair for name, pair in joined.items() if pair[0] != pair[1]}
