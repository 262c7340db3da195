"""What an agent did in one repository, in the form in which it waits in a review.

It has passed the checks of files/git/intake.py already. Nothing here does I/O.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from ...records import Commit, RefChange
from ..git.update import STASH, GitUpdate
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
        return type(self)(update, packs, flagged, standing)

    @property
    def commit_count(self) -> int:
        """A commit that several refs reach counts once, as far as the summaries name it."""
        summaries = [summary for summary in self.summaries if summary.ref != STASH]
        named = {commit.id for summary in summaries for commit in summary.commits}
        unnamed = (summary.new_commits - len(summary.commits) for summary in summaries)
        return len(named) + max(unnamed, default=0)

    def as_json(self) -> dict[str, Any]:
        return {
            "update": self.update.as_json(),
            "packs": self.packs,
            "flagged": dict(self.flagged),
            "summaries": [asdict(summary) for summary in self.summaries],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Raises KeyError, TypeError or ValueError if it is not what `as_json` gives."""
        summaries = tuple(
            RefChange(**{**one, "commits": tuple(Commit(**commit) for commit in one["commits"])})
            for one in stored["summaries"]
        )
        update = GitUpdate.from_json(stored["update"])
        return cls(update, tuple(stored["packs"]), stored["flagged"], summaries)


def _joined(first: RefChange, second: RefChange) -> RefChange:
    both = replace(second, before=first.before)
    if second.change == "deleted":
        return both
    if second.change == "advanced":
        # The earlier commits are still new to the host, so the later summary may name them again.
        if set(first.commits) & set(second.commits):
            return replace(both, change=first.change)
        commits = (*second.commits, *first.commits)[:_MOST_COMMITS_NAMED]
        count = first.new_commits + second.new_commits
        return replace(both, change=first.change, commits=commits, new_commits=count)
    if first.change in ("created", "deleted"):
        return replace(both, change="created" if first.change == "created" else "rewritten")
    return both
