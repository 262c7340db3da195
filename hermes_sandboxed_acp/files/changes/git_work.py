"""What an agent did in one repository, in the form in which it waits in a review.

It has passed the checks of files/git/intake.py already. Nothing here does I/O.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from ...records import Commit, RefChange
from ..git.update import HEAD, SYMBOLIC, GitUpdate
from .merge import join_reasons

_MOST_COMMITS_NAMED = 50


@dataclass(frozen=True)
class GitWork:
    update: GitUpdate
    # These are the checked packs, oldest first. Each is a content of the review, by its digest.
    packs: tuple[str, ...] = ()
    # For each path that a commit holds, relative to the workspace: why the host may run it.
    flagged: Mapping[str, str] = field(default_factory=dict)
    summaries: tuple[RefChange, ...] = ()
    # The commit that the agent had checked out at first, and at last. Each is empty on a branch
    # that has no commit. `apply --branch` builds on them, wherever the user's HEAD is by then.
    checked_out: tuple[str, str] = ("", "")

    def then(self, later: Self) -> Self:
        """This work and a later turn's as one. A flag stays, since its commit is in a pack."""
        update = self.update.then(later.update)
        flagged = {
            path: join_reasons(self.flagged.get(path, ""), later.flagged.get(path, ""))
            for path in (*self.flagged, *later.flagged)
        }
        summaries = {summary.ref: summary for summary in self.summaries}
        for summary in later.summaries:
            first = summaries.get(summary.ref)
            summaries[summary.ref] = _joined(first, summary) if first else summary
        standing = tuple(one for one in summaries.values() if one.before != one.after)
        packs = tuple(dict.fromkeys((*self.packs, *later.packs)))
        checked_out = (self.checked_out[0], later.checked_out[1])
        return type(self)(update, packs, flagged, standing, checked_out)

    @property
    def commit_count(self) -> int:
        """A commit that several refs reach counts once, as far as the summaries name it."""
        named = {commit.id for summary in self.summaries for commit in summary.commits}
        unnamed = (summary.new_commits - len(summary.commits) for summary in self.summaries)
        return len(named) + max(unnamed, default=0)

    def as_json(self) -> dict[str, Any]:
        return {
            "update": self.update.as_json(),
            "packs": self.packs,
            "flagged": dict(self.flagged),
            "summaries": [asdict(summary) for summary in self.summaries],
            "checked_out": self.checked_out,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Raises KeyError, TypeError or ValueError if it is not what `as_json` gives."""
        summaries = tuple(
            RefChange(**{**one, "commits": tuple(Commit(**commit) for commit in one["commits"])})
            for one in stored["summaries"]
        )
        first, last = stored["checked_out"]
        update = GitUpdate.from_json(stored["update"])
        return cls(update, tuple(stored["packs"]), stored["flagged"], summaries, (first, last))


def checked_out(refs: Mapping[str, str]) -> str:
    """The commit that HEAD leads to among these refs, or "" if its branch has none."""
    head = refs.get(HEAD, "")
    return refs.get(head.removeprefix(SYMBOLIC), "") if head.startswith(SYMBOLIC) else head


def _joined(first: RefChange, second: RefChange) -> RefChange:
    both = replace(second, before=first.before)
    if second.change == "deleted":
        return both
    if second.change == "advanced":
        commits = (*second.commits, *first.commits)[:_MOST_COMMITS_NAMED]
        count = first.new_commits + second.new_commits
        return replace(both, change=first.change, commits=commits, new_commits=count)
    if first.change in ("created", "deleted"):
        return replace(both, change="created" if first.change == "created" else "rewritten")
    return both
