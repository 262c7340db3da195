"""What the user is told of the agent's refs: what became of each, or why it was refused."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Literal

from ...records import Change, Denial, RefChange
from ..changes.merge import join_reasons
from .intake_commits import NewCommits
from .intake_judge import HIDDEN
from .intake_objects import LARGER_THAN, TOO_MUCH
from .intake_source import Source
from .trees import Difference
from .update import GITLINK, HEAD, STASH, SYMBOLIC, GitUpdate

_MOST_REFUSALS = 50
MOST_PLACES = 3  # A flag names at most this many branches for one reason.
_MOST_COMMITS = 20

Kind = Literal["created", "advanced", "rewritten", "deleted", "switched"]


def place(name: str) -> str:
    """The end of a flag's reason."""
    for prefix, kind in (("refs/heads/", "on branch"), ("refs/tags/", "under tag")):
        if name.startswith(prefix):
            return f"in a commit {kind} {name.removeprefix(prefix)}"
    return "in the stash" if name.startswith("stash@") else "in a commit on no branch"


class Report:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._flags: dict[str, Change] = {}
        self.refused: list[Denial] = []
        self.gitlinks: dict[str, set[str]] = {}

    @property
    def flagged(self) -> list[Change]:
        return [self._flags[path] for path in sorted(self._flags)]

    def note(
        self, changes: Iterable[Difference], flags: Mapping[Difference, str], where: str
    ) -> None:
        """Takes note of accepted changes: of their flags, and of the submodules' commits."""
        for change in changes:
            if change.after and change.after.mode == GITLINK:
                self.gitlinks.setdefault(change.path, set()).add(change.after.object_id)
            if reason := flags.get(change):
                path = self._source.prefix + change.path
                first = self._flags.get(path, Change(path, change.change, True))
                if first.reason.count(reason) < MOST_PLACES:
                    reasons = join_reasons(first.reason, f"{reason}, {where}")
                    self._flags[path] = replace(first, reason=reasons)

    def refuse_ref(self, name: str, fault: str) -> None:
        if name.startswith("stash@"):
            mend = "pop it, and leave out what is at fault"
        elif fault.startswith(("it is named", "its name")):
            mend = "give it another name"
        else:
            mend = "rewrite its commits without what is at fault, or delete it"
        self._refuse(name, fault, f"It stays in the sandbox. Have the agent {mend}.")

    def refuse_entry(self, path: str, fault: str) -> None:
        remedy = "Have the agent unstage it with `git restore --staged`."
        self._refuse(f"staged {path}", fault, remedy)

    def _refuse(self, what: str, fault: str, remedy: str) -> None:
        if self._source.is_mounted and (LARGER_THAN in fault or fault == TOO_MUCH):
            remedy = "What the agent has checked out stays in your folder: commit it on the host."
        if fault.endswith(HIDDEN):
            remedy += " To let it change that file, give it to --reveal (`workspace.reveal`)."
        if len(self.refused) <= _MOST_REFUSALS:
            what = "further refs or staged files" if len(self.refused) == _MOST_REFUSALS else what
            self.refused.append(self._source.denial(what, fault, remedy))


def ref_changes(source: Source, update: GitUpdate, commits: NewCommits) -> list[RefChange]:
    moves = list(_moves(update, commits))
    subjects = commits.with_subjects({key for *_, new in moves for key in new[:_MOST_COMMITS]})
    repository = source.prefix.rstrip("/")
    return [
        RefChange(
            repository,
            name,
            kind,
            before.removeprefix(SYMBOLIC),
            after.removeprefix(SYMBOLIC),
            tuple(subjects[key] for key in new[:_MOST_COMMITS]),
            len(new),
        )
        for name, kind, before, after, new in moves
    ]


def _moves(
    update: GitUpdate, commits: NewCommits
) -> Iterator[tuple[str, Kind, str, str, list[str]]]:
    for name, (before, after) in update.refs.items():
        new = commits.behind(after) if after and not after.startswith(SYMBOLIC) else []
        kind: Kind = "rewritten"
        if name == HEAD:
            kind = "switched"
        elif not (before and after):
            kind = "created" if after else "deleted"
        elif name.startswith("refs/heads/") and commits.follows(after, before):
            kind = "advanced"
        yield name, kind, before, after, new
    had, has = ([entry.commit for entry in side] for side in update.stash)
    yield from ((STASH, "created", "", key, [key]) for key in has if key not in had)
    yield from ((STASH, "deleted", key, "", []) for key in had if key not in has)
