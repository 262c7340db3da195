"""The commits that the agent's refs would bring to the host, and what each of them changes."""

import os
from collections.abc import Collection, Sequence

from ...records import Commit
from ..changes.edits import MAX_PATHS
from ..walk import MAX_ENTRIES
from .intake_objects import MAX_COMMITS, TOO_MUCH, Quarantine, Unfit, describe
from .launcher import lines
from .trees import Difference, differences

_MAX_SUBJECT = 200


class NewCommits:
    """The commits in a quarantine that the `trusted` ones do not lead to."""

    def __init__(self, quarantine: Quarantine, trusted: Collection[str]) -> None:
        self._quarantine, self._git = quarantine, quarantine.git
        self._trusted = trusted
        self._parents: dict[str, list[str]] = {}  # newest first
        self._commit_of: dict[str, str] = {}
        self.changes: dict[Difference, list[str]] = {}  # each with the commits that make it

    def add(self, tips: Sequence[str]) -> None:
        """Takes in what these commits or tags lead to, or raises and takes in nothing."""
        peeled = self._peel(tips)
        given = lines([*peeled, *(f"^{end}" for end in describe(self._git, self._trusted))])
        listed = self._git.run("rev-list", "--parents", "--stdin", given=given, limit=1 << 24)
        found = map(str.split, listed.decode().splitlines())
        rows = [row for row in found if row[0] not in self._parents]
        if len(rows) + len(self._parents) > MAX_COMMITS:
            raise Unfit(TOO_MUCH)
        pairs = {commit: (parents[0] if parents else "", commit) for commit, *parents in rows}
        for commit, change in list(differences(self._git, pairs, MAX_PATHS - len(self.changes))):
            self.changes.setdefault(change, []).append(commit)
        self._parents |= {commit: parents for commit, *parents in rows}
        self._commit_of |= zip(tips, peeled, strict=True)

    def starting_points(self) -> set[str]:
        """The commits that the new ones are built on."""
        parents = {parent for parents in self._parents.values() for parent in parents}
        return parents - self._parents.keys()

    def is_tag(self, tip: str) -> bool:
        return self._commit_of[tip] != tip

    def behind(self, tip: str) -> list[str]:
        """The new commits that `tip` leads to. Those along its first parents come first."""
        found: dict[str, None] = {}
        waiting = [self._commit_of[tip]]
        while waiting:
            commit = waiting.pop()
            if commit in self._parents and commit not in found:
                found[commit] = None
                waiting += reversed(self._parents[commit])
        return list(found)

    def follows(self, tip: str, earlier: str) -> bool:
        """Whether going from `earlier` to `tip` loses no commit."""
        if any(earlier in self._parents[commit] for commit in self.behind(tip)):
            return True
        base = self._git.run("merge-base", earlier, tip, ok=(0, 1, 128))
        return base.decode().strip() == earlier

    def between(self, before: str, after: str) -> list[Difference]:
        """The files that differ in two commits. A branch with no commit has the empty string."""
        if before == after:
            return []
        changes = differences(self._git, {"": (before, after)}, MAX_ENTRIES)
        return [change for _, change in changes if not change.is_folder]

    def with_subjects(self, commits: Collection[str]) -> dict[str, Commit]:
        found = {}
        for commit, pieces in self._quarantine.contents(commits):
            message = b"".join(pieces).partition(b"\n\n")[2].lstrip(b"\n")
            subject = message.partition(b"\n")[0].decode(errors="replace")
            found[commit] = Commit(commit, subject[:_MAX_SUBJECT])
        return found

    def _peel(self, tips: Sequence[str]) -> list[str]:
        """A tag of a blob could name a hidden file, and a tag of a tag would hide its text."""
        targets = dict(zip(tips, tips, strict=True))
        tags = [tip for tip, about in describe(self._git, tips).items() if about.kind == "tag"]
        for tag, pieces in self._quarantine.contents(tags):
            targets[tag] = os.fsdecode(b"".join(pieces).split(maxsplit=2)[1]).lower()
        found = describe(self._git, targets.values())
        if not all(key in found and found[key].kind == "commit" for key in targets.values()):
            raise Unfit("it does not name a commit")
        return list(targets.values())
