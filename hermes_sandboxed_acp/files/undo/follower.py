"""Keeps the baseline of a mounted folder level with the scans, for as long as a run lasts."""

from collections.abc import Collection, Mapping

from ...policy.secrets.redaction import Redactor
from ..scan.scanner import WorkspaceScanner
from ..walk import CTIME, SIZE
from . import comparison
from .baseline import Baseline, Seen
from .held_by_git import HeldByGit
from .keeper import BULKY_OUTPUT, DISK_FULL, MAX_BYTES, NO_ROOM, Keeper
from .record import Record
from .store import Store, room_for


class Follower:
    """The caller holds the store's lock. After an OSError it must close the baseline."""

    def __init__(
        self, scanner: WorkspaceScanner, store: Store, redactor: Redactor, baseline: Baseline
    ) -> None:
        self._scanner, self._store, self._redactor = scanner, store, redactor
        self.baseline = baseline
        self._tree = scanner.tree
        self._unsettled: set[str] = set()  # These are read again, whatever their stamps say.
        self._newly_uncovered: dict[str, str] = {}

    def start_afresh(self, packs: list[str]) -> None:
        """Takes in a fresh scan. What differs is the user's doing, so it is not recorded."""
        baseline, tree = self.baseline, self._scanner.tree
        difference = self._compare_all(packs)
        is_the_same = (baseline.packs, baseline.left_out) == (packs, difference.left_out)
        self._unsettled = set()
        # Each batch is stored as it comes, so a first start that is cut short keeps its progress.
        for batch in difference.keep(baseline, self._keeper(packs)):
            if batch:
                self._note(batch)
                baseline.packs = sorted({*baseline.packs, *packs})
                baseline.update(batch)
        if difference.changed or difference.gone or not is_the_same:
            baseline.packs, baseline.left_out = packs, difference.left_out
            baseline.update({}, difference.gone)
        self._tree = tree

    def use_packs(self, packs: list[str]) -> None:
        """Further packs may stand in for copies from now on."""
        if not set(packs).issubset(self.baseline.packs):
            self.baseline.packs = sorted({*self.baseline.packs, *packs})
            self.baseline.update({})

    @property
    def is_level(self) -> bool:
        return self._scanner.tree is self._tree and not self._unsettled

    def follow(self, record: Record) -> None:
        """Adds what a rescan has found to the record, and stores that. No rescan may be missed."""
        baseline, tree = self.baseline, self._scanner.tree
        paths = [*(() if tree is self._tree else tree.changed), *self._unsettled]
        closed = comparison.still_closed(baseline, tree)
        difference = comparison.compare(baseline, tree, paths, closed, self._redactor)
        seen: dict[str, Seen] = {}
        for batch in difference.keep(baseline, self._keeper(baseline.packs)):
            seen.update(batch)
        comparison.add_to_record(record, baseline, difference, seen)
        # The record comes first. After a kill in between, the same changes are found again.
        if record.turn or not record.between_turns:
            record.save(self._store)
        self._unsettled = set()
        self._note(seen)
        baseline.left_out = difference.left_out
        baseline.update(seen, difference.gone)
        self._tree = tree

    def take_newly_uncovered(self) -> dict[str, str]:
        """The files that are not kept and that the user has not been told of, with the reasons."""
        found, self._newly_uncovered = self._newly_uncovered, {}
        return {path: reason for path, reason in found.items() if path in self.baseline.kept}

    def _compare_all(self, packs: Collection[str]) -> comparison.Difference:
        """At a first start `paths` has every path, and must not outlive this step."""
        baseline, tree = self.baseline, self._scanner.tree
        paths = comparison.all_differing(baseline, tree.entries)
        paths += self._no_longer_in_git(packs) + self._fitting_now()
        closed = comparison.closed_folders(tree)
        return comparison.compare(baseline, tree, paths, closed, self._redactor)

    def _note(self, seen: Mapping[str, Seen]) -> None:
        """Call before the baseline takes them."""
        self._unsettled.update(path for path, one in seen.items() if not one.stamp[CTIME])
        uncovered = {path: one for path, one in seen.items() if one.why_not_kept}
        if not uncovered:
            return
        # Each build would bring new names, so ignored output is told of only the first time.
        bulky = Seen.not_kept((), BULKY_OUTPUT).kept
        told_of_output = bulky in self.baseline.kept.values() and not self._newly_uncovered
        for path, one in uncovered.items():
            is_known = self.baseline.kept.get(path) == one.kept and one.why_not_kept != DISK_FULL
            if not (is_known or (told_of_output and one.kept == bulky)):
                self._newly_uncovered[path] = one.why_not_kept

    def _no_longer_in_git(self, packs: Collection[str]) -> list[str]:
        """The files whose blobs are only in packs that our copy of the history has dropped."""
        baseline = self.baseline
        if set(baseline.packs).issubset(packs):
            return []
        blobs = {p: blob for p, kept in baseline.kept.items() if (blob := Seen((), kept).blob)}
        present = HeldByGit(self._scanner.root, self._store, packs).present(set(blobs.values()))
        return [path for path, blob in blobs.items() if blob not in present]

    def _fitting_now(self) -> list[str]:
        """The files that had no room, if one of them would now have."""
        stamps, kept = self.baseline.stamps, self.baseline.kept
        no_room = Seen.not_kept((), NO_ROOM).kept
        if no_room not in kept.values():
            return []
        used = self.baseline.room_without()
        waiting = [path for path, how in kept.items() if how == no_room]
        return [path for path in waiting if used + room_for(stamps[path][SIZE]) <= MAX_BYTES]

    def _keeper(self, packs: Collection[str]) -> Keeper:
        return Keeper(self._scanner, self._store, self._redactor, packs)
