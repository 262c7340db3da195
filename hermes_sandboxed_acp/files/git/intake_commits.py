"""The commits that the agent's refs would bring to the host, and what each of them changes."""

import os
from collections.abc import Collection, Iterable, Sequence

from ...records import Commit
from ..changes.edits import MAX_PATHS
from .intake_judge import RAW, Difference, differences
from .intake_objects import MAX_COMMITS, TOO_MUCH, Quarantine, Unfit, describe
from .launcher import lines

# A tree that names another many times over is tiny, and can spell out billions of paths.
_MAX_DIFFERENCE_BYTES = 96 << 20
_MAX_SUBJECT = 200


class NewCommits:
    """The commits in a quarantine that the `trusted` ones do not lead to."""

    def __init__(self, quarantine: Quarantine, trusted: Iterable[str]) -> None:
        self._quarantine, self._git = quarantine, quarantine.git
        self.trusted = list(describe(self._git, trusted))
        self._parents: dict[str, list[str]] = {}  # newest first
        self._commit_of: dict[str, str] = {}
        self.changes: dict[Difference, list[str]] = {}  # each with the commits that make it

    def add(self, tips: Sequence[str]) -> None:
        """Takes in what these commits or tags lead to, or raises and takes in nothing."""
        peeled = self._peel(tips)
        given = lines([*peeled, *(f"^{end}" for end in self.trusted)])
        listed = self._git.run("rev-list", "--parents", "--stdin", given=given, limit=1 << 24)
        found = map(str.split, listed.decode().splitlines())
        rows = [row for row in found if row[0] not in self._parents]
        if len(rows) + len(self._parents) > MAX_COMMITS:
            raise Unfit(TOO_MUCH)
        given = lines(" ".join(row[:2]) for row in rows)
        command = ("diff-tree", *RAW, "-t", "--stdin")
        output = self._git.run(*command, given=given, limit=_MAX_DIFFERENCE_BYTES) if rows else b""
        if output.count(b"\0") // 2 + len(self.changes) > MAX_PATHS:
            raise Unfit(TOO_MUCH)
        for commit, change in differences(output):
            self.changes.setdefault(change, []).append(commit)
        self._parents |= {commit: parents for commit, *parents in rows}
        self._commit_of |= zip(tips, peeled, strict=True)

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
        """What differs in two commits. Either may be empty, for a branch with no commit."""
        if before == after:
            return []
        empty = self._git.run("hash-object", "-t", "tree", "--stdin").decode().strip()
        sides = (before or empty, after or empty)
        output = self._git.run("diff-tree", *RAW, *sides, limit=_MAX_DIFFERENCE_BYTES)
        return [change for _, change in differences(output)]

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
