"""Holds the changes that were found and are not yet reported, in memory and in the checkpoint.

Threads add to it, one at a time, while the event loop takes from it. So what a cancelled turn found
is still here for the next report, and what a killed run found is on disk for the next run.
"""

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...records import Change
from ..changes.merge import merge_changes
from ..scan.tree import Tree
from .checkpoint import CheckpointWriter
from .plan import Plan
from .tracker import Baseline


class _Batch(NamedTuple):
    """The changes that one rescan found. The checkpoint knows them by the same number."""

    number: int
    changes: Sequence[Change]


class Ledger:
    def __init__(self, root: Path, run_id: str) -> None:
        self.checkpoint = CheckpointWriter(root, run_id)
        self.report_is_owed = False  # whether an agent has had time that no report has covered
        self._unreported: deque[_Batch] = deque()  # A deque is safe to share between threads.
        self._batches_found = 0
        self._checkpointed: Tree | None = None

    def add(
        self, changes: Sequence[Change], plan: Plan, baseline: Baseline, since: Tree | None = None
    ) -> None:
        """Adds to the next report, and saves `baseline`. `since` is the scan before its own."""
        self._batches_found += 1
        if changes:
            self._unreported.append(_Batch(self._batches_found, changes))
        if plan.read_only:
            return
        tree, saved = baseline.tree, self._checkpointed
        if saved is None:
            self.checkpoint.save_whole(baseline)
            paths = []
        else:
            paths = tree.changed if saved is since else tree.entries.differing(saved.entries)
        self.checkpoint.save(baseline, plan.closed, paths, self._batches_found, changes)
        self._checkpointed = tree

    def add_from_earlier_runs(self, changes: Sequence[Change]) -> None:
        """They have been told already, so they need no checkpoint."""
        if changes:
            self._unreported.appendleft(_Batch(0, changes))

    def paths(self) -> set[str]:
        return {change.path for batch in list(self._unreported) for change in batch.changes}

    def note_turn_began(self) -> None:
        self.report_is_owed = True
        self.checkpoint.note_turn_began()

    def take_report(self) -> list[Change]:
        changes: list[Change] = []
        last_batch = 0
        while self._unreported:
            last_batch, found = self._unreported.popleft()
            changes = merge_changes(changes, found)
        self.checkpoint.note_turn_reported(last_batch)
        self.report_is_owed = False
        return changes

    def close(self) -> None:
        self.checkpoint.close(keep=self.report_is_owed or bool(self._unreported))
