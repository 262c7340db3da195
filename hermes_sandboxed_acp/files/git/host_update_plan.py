"""Decides what of an update can be made in the user's repository as it is now. It does no I/O.

Whatever the user has changed meanwhile stands. Each ref and each index entry moves only if it still
has the update's first value, and counts as done if it has the second, so planning twice is safe.

HEAD, the index and the checked-out branch make sense only together, since `git status` shows their
differences. So either the checkout follows the agent's, or none of the three moves: the agent's
commits then arrive on another branch, and its files show as uncommitted changes.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from ...policy.files.paths import ancestors
from .ref_files import name_fault
from .update import (
    HEAD,
    RETURNING_PREFIXES,
    STASH,
    SYMBOLIC,
    GitState,
    GitUpdate,
    Position,
    Staged,
    Stash,
    blobs_of,
)

INDEX = "the index"
MISSING = "it needs objects that your repository no longer has"
LOCKED = "another git holds its lock"

_SUFFIX = "-agent"
_MOST_OTHER_NAMES = 10_000
_DETACHED = "refs/heads/detached"  # A detached HEAD that cannot follow is named after this.


@dataclass(frozen=True)
class Circumstances:
    """What bears on an update besides the repository's state."""

    in_use: Mapping[str, str] = field(default_factory=dict)  # refs or INDEX, each with the reason
    missing: Collection[str] = ()  # the update's ids that lack an object, or lead to one that does
    spelling: Callable[[str], str] = str  # It is equal for two names that would be one file.


class Plan:
    def __init__(self, host: GitState, update: GitUpdate, circumstances: Circumstances) -> None:
        self._host, self._update, self._facts = host, update, circumstances
        self.conflicts: dict[str, str] = {}
        self.renamed: dict[str, str] = {}
        self._refs = {name: pair for name, pair in update.refs.items() if name != HEAD}
        self._start, self._end = positions(host, update)

        self._drop({name: self._ref_conflict(name) for name in self._refs})
        self._drop(self._name_conflicts())
        self.stays = self._why_the_checkout_stays()
        if self.stays:
            self._leave_the_checkout()
            position, index = (host.position, host.position), {}
        else:
            position, index = (self._start, self._end), self._index()
            if HEAD in update.refs:
                self._refs[HEAD] = update.refs[HEAD]
        self._give_other_names()
        concludes = update.concludes and not self.stays
        self.made = GitUpdate(self._refs, self._stash(), index, position, concludes)

    def _drop(self, reasons: Mapping[str, str]) -> None:
        for name, reason in reasons.items():
            if reason:
                self.conflicts[name] = reason
                del self._refs[name]

    def _ref_conflict(self, name: str) -> str:
        before, after = self._refs[name]
        present = self._host.refs.get(name, "")
        if not name.startswith(RETURNING_PREFIXES) or after.startswith(SYMBOLIC):
            return "only branches and tags can be changed"
        if present == after:
            return ""
        if after in self._facts.missing:
            return MISSING
        if present != before:
            deed = "deleted" if not present else "moved" if before else "made"
            return f"you have {deed} it since"
        return self._facts.in_use.get(name) or ("" if present else name_fault(name))

    def _name_conflicts(self) -> dict[str, str]:
        """`a` and `a/b` cannot both be refs, nor `a` and `A` where the file system ignores case."""
        new = [name for name, pair in self._refs.items() if pair[1] and name not in self._host.refs]
        names = self._names_to_be(without=set(new))
        conflicts = {}
        for name in new:
            if other := names.clash(name):
                conflicts[name] = f"its name clashes with {other}"
            else:
                names.add(name)
        return conflicts

    def _names_to_be(self, without: Collection[str] = ()) -> "Names":
        values = {**self._host.refs, **{name: after for name, (_, after) in self._refs.items()}}
        names = (name for name, value in values.items() if value and name not in without)
        return Names(names, self._facts.spelling)

    def _why_the_checkout_stays(self) -> str:
        host, update, start, end = self._host, self._update, self._start, self._end
        here = host.position
        if here.head not in (start.head, end.head):
            return "you have switched to another branch or commit since"
        if (start != end or update.index) and INDEX in self._facts.in_use:
            return self._facts.in_use[INDEX]
        if start == end:
            return ""
        expected = {side.commit for side in (start, end) if side.head == here.head}
        if here.commit not in (*expected, *update.refs.get(here.branch, ())):
            return "you have committed or reset since"
        if host.unfinished and not update.concludes and here != end:
            return f"your own {host.unfinished} is not finished"
        if end.commit in self._facts.missing:
            return MISSING
        if branch := end.branch:
            if branch in self.conflicts:
                return self.conflicts[branch]
            if branch not in self._refs and host.refs.get(branch, "") != end.commit:
                return f"you have moved {branch} since"
            if here.head != end.head and branch in self._facts.in_use:
                return self._facts.in_use[branch]
        return self._facts.in_use.get(HEAD, "")

    def _leave_the_checkout(self) -> None:
        branch, update = self._host.position.branch, self._update
        if branch in self._refs and self._refs[branch][1] != self._host.position.commit:
            self._drop({branch: f"it is checked out, and {self.stays}"})
        if HEAD in update.refs or update.index or update.concludes:
            self.conflicts[HEAD] = self.stays

    def _give_other_names(self) -> None:
        refs = self._update.refs
        wanted = {name: refs[name][1] for name in self.conflicts if name in refs}
        names = self._names_to_be() if wanted else Names((), str)
        for name, value in sorted(wanted.items()):
            stem = _DETACHED if name == HEAD else name
            if not value or value.startswith(SYMBOLIC) or value in self._facts.missing:
                continue
            if not stem.startswith(RETURNING_PREFIXES) or name_fault(stem + _SUFFIX):
                continue
            if names.clash(f"{stem}?"):  # No ref has that name, so one is in its folder's place.
                kind, _, rest = stem.removeprefix("refs/").partition("/")
                stem = f"refs/{kind}/{rest.replace('/', '-')}"
            for number in range(1, _MOST_OTHER_NAMES):
                other = stem + _SUFFIX + (f"-{number}" if number > 1 else "")
                made_already = self._host.refs.get(other) == value and other not in self._refs
                if made_already or not (names.clash(other) or other in self._refs):
                    names.add(other)
                    self.renamed[name], self._refs[other] = other, ("", value)
                    break

    def _index(self) -> dict[str, tuple[Staged, Staged]]:
        index = {}
        for path, (before, after) in self._update.index.items():
            if self._host.index.get(path, ()) not in (before, after):
                self.conflicts[path] = "you have staged it since"
            elif not set(blobs_of(after)).isdisjoint(self._facts.missing):
                self.conflicts[path] = MISSING
            else:
                index[path] = (before, after)
        # Git would drop the entries that are in the way of a new one, and they may be the user's.
        if new := [path for path, (before, after) in index.items() if after and not before]:
            names = Names((path for path in self._host.index if path not in index), str)
            for path in new:
                if (other := names.clash(path)) and not index[path][1][0].stage:
                    self.conflicts[path] = f"you have staged {other}, which is in its way"
                    del index[path]
                else:
                    names.add(path)
        return index

    def _stash(self) -> tuple[Stash, Stash]:
        """The stash is a list, so the agent's pushes and drops can be joined with the user's."""
        (before, after), present = self._update.stash, self._host.stash
        had, wanted, has = ({entry.commit for entry in side} for side in (before, after, present))
        if before == after:
            return (), ()
        reason = (
            self._facts.in_use.get(STASH) if wanted.isdisjoint(self._facts.missing) else MISSING
        )
        if reason:
            self.conflicts[STASH] = reason
            return (), ()
        if had & wanted <= has <= had | wanted:
            return before, after
        pushed = tuple(entry for entry in after if entry.commit not in had | has)
        kept = tuple(entry for entry in present if entry.commit not in had - wanted)
        return (present, pushed + kept) if pushed + kept != present else ((), ())


class Names:
    """Names with slashes in them, of which each is to be a file."""

    def __init__(self, names: Iterable[str], spelling: Callable[[str], str]) -> None:
        self._spelling = spelling
        self._files: dict[str, str] = {}
        self._folders: dict[str, str] = {}  # each with one of the names in it
        for name in names:
            self.add(name)

    def add(self, name: str) -> None:
        path = self._spelling(name)
        self._files[path] = name
        while (path := path.rpartition("/")[0]) and path not in self._folders:
            self._folders[path] = name

    def clash(self, name: str) -> str:
        """One of the names beside which this one cannot exist, or nothing."""
        path = self._spelling(name)
        files = (self._files[step] for step in (path, *ancestors(path)) if step in self._files)
        return next(files, self._folders.get(path, ""))


def positions(host: GitState, update: GitUpdate) -> tuple[Position, Position]:
    """Where the checkout stands before and after. An update that does not say starts from here."""
    if update.position[0].head:
        return update.position
    refs = GitUpdate(update.refs)
    bare = GitState(host.refs)
    return bare.after(refs.reversed()).position, bare.after(refs).position
