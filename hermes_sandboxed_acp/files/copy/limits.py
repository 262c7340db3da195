"""Decides how much of a turn's new content fits into a review.

The limits protect the host's disk and memory from what the agent writes. A moved file is not new
content: the host has its bytes already, and its old name goes. So a move costs nothing, however
large it is. A copy does cost, or one file of the user's could be multiplied without end.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from ..changes.edits import (
    FOLDER,
    MAX_EDITS,
    MAX_FILE_BYTES,
    MAX_REVIEW_BYTES,
    Edit,
    Entry,
    parents,
)
from .transfer import Status


class Cost(NamedTuple):
    paths: int = 0
    size: int = 0

    def plus(self, other: "Cost") -> "Cost":
        return Cost(self.paths + other.paths, self.size + other.size)

    @property
    def share(self) -> float:
        """The part of a review that this takes up. More than 1 does not fit."""
        return max(self.paths / MAX_EDITS, self.size / MAX_REVIEW_BYTES)


def is_too_large(size: int) -> bool:
    return size > MAX_FILE_BYTES


class Budget:
    """The room that a review has for the paths that `changed` in one look at the copy.

    `tree` is what the copy held before, `deleted` is what has gone from it, and `pending` are the
    review's earlier edits.
    """

    def __init__(
        self,
        tree: Mapping[str, Entry],
        pending: Mapping[str, Edit],
        changed: Mapping[str, Status],
        deleted: set[str],
    ) -> None:
        self._tree, self._changed = tree, changed
        self.moves: dict[str, str] = {}  # Each path that a known content moved to has its digest.

        # Each entry that leaves a path of the user's pays for one arrival of the same content.
        # A folder's digest is empty, so any removed folder pays for any new one.
        touched = {*pending, *changed, *deleted}
        origins = [pending[path].before if path in pending else tree.get(path) for path in touched]
        self._departed = [entry for entry in origins if entry]
        self._credit = Counter(entry.digest for entry in self._departed)

        self._spent = Cost()
        for path, edit in pending.items():
            stands = path not in changed and path not in deleted
            if stands and edit.after and not self._use_credit(edit.after.digest):
                self._spent = self._spent.plus(Cost(1, edit.after.size))

    def possible_moves(self) -> dict[str, int]:
        """The sizes of the files that are worth hashing inside: none, if all fits anyway."""
        sizes = [status.size for status in self._changed.values()]
        total = self._spent.plus(Cost(len(sizes), sum(sizes)))
        departed_sizes = {entry.size for entry in self._departed if entry != FOLDER}
        if total.share <= 1 and not any(map(is_too_large, (*sizes, *departed_sizes))):
            return {}
        return {
            path: status.size
            for path, status in self._changed.items()
            if not status.is_folder and status.size in departed_sizes
        }

    def find_moves(self, digests: Mapping[str, str]) -> None:
        """`digests` are the container's word.

        A lie gains it nothing: we then use our own bytes of a file that the agent was given.
        """
        sizes = {entry.digest: entry.size for entry in self._departed if entry != FOLDER}

        def kept_its_content(path: str) -> bool:
            return path in self._tree and self._tree[path].digest == digests[path]

        # A file that was only touched has the first claim to its own content.
        for path in sorted(digests, key=lambda path: (not kept_its_content(path), path)):
            digest = digests[path]
            if sizes.get(digest) == self._changed[path].size and self._use_credit(digest):
                self.moves[path] = digest

    def over_the_limit(self) -> dict[str, list[str]]:
        """The groups of paths that do not fit, each under its outermost path.

        A new folder is one group, and the lightest groups are taken first. So a build's output is
        refused whole, and does not crowd out the edits beside it.
        """
        # A move always arrives, and so do the folders that it needs.
        needed = {p for path in self.moves for p in parents(path) if p not in self._tree}
        for _ in needed:
            self._use_credit(FOLDER.digest)

        groups: dict[str, list[str]] = {}
        costs: dict[str, Cost] = {}
        for path, status in self._changed.items():
            if path in self.moves or path in needed:
                continue
            new_parents = [p for p in parents(path) if p not in self._tree and p not in needed]
            group = new_parents[-1] if new_parents else path
            groups.setdefault(group, []).append(path)
            costs[group] = costs.get(group, Cost()).plus(self._cost_of(status))

        spent, refused = self._spent, {}
        for group in sorted(groups, key=lambda group: costs[group].share):
            if costs[group].paths and spent.plus(costs[group]).share > 1:
                refused[group] = groups[group]
            else:
                spent = spent.plus(costs[group])
        return refused

    def _cost_of(self, status: Status) -> Cost:
        if status.is_folder:
            return Cost() if self._use_credit(FOLDER.digest) else Cost(1, 0)
        # A file that is too large is refused by itself, and does not take its folder with it.
        return Cost(1, 0 if is_too_large(status.size) else status.size)

    def _use_credit(self, digest: str) -> bool:
        if not self._credit[digest]:
            return False
        self._credit[digest] -= 1
        return True
