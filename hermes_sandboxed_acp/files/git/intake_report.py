"""What the user is told of the agent's refs: what became of each, or why it was refused."""

from collections.abc import Iterator
from typing import Literal

from ...records import Denial, RefChange
from .intake_commits import NewCommits
from .intake_judge import HIDDEN
from .intake_source import Source
from .update import HEAD, STASH, SYMBOLIC, GitUpdate

MOST_PLACES = 3  # A flag names at most this many branches for one reason.
_MOST_COMMITS = 20

Kind = Literal["created", "advanced", "rewritten", "deleted", "switched"]


def place(name: str) -> str:
    """The end of a flag's reason."""
    for prefix, kind in (("refs/heads/", "on branch"), ("refs/tags/", "under tag")):
        if name.startswith(prefix):
            return f"in a commit {kind} {name.removeprefix(prefix)}"
    return "in the stash" if name.startswith("stash@") else "in a commit on no branch"


def refused_ref(source: Source, name: str, fault: str) -> Denial:
    if name.startswith("stash@"):
        mend = "pop it, and leave out what is at fault"
    elif fault.startswith(("it is named", "its name", "git does not allow")):
        mend = "give it another name"
    else:
        mend = "rewrite its commits without what is at fault, or delete it"
    remedy = f"It stays in the sandbox. Have the agent {mend}.{_reveal(fault)}"
    return source.denial(name, fault, remedy)


def refused_entry(source: Source, path: str, fault: str) -> Denial:
    remedy = f"Have the agent unstage it with `git restore --staged`.{_reveal(fault)}"
    return source.denial(f"staged {path}", fault, remedy)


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


def _reveal(fault: str) -> str:
    return " To let it change that file, use --reveal." if fault.endswith(HIDDEN) else ""
