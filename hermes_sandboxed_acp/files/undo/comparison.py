"""Compares a mounted folder with its baseline, and says what a turn's record has to hold.

A path that can no longer be seen or kept counts as deleted. So its old content stays in the record,
and an agent cannot shield a change from `undo` by making the file huge, hidden or unreadable.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from stat import S_ISDIR

from ...policy.files.names import folded_name
from ...policy.files.paths import DEPENDENCY_NAMES, is_environment, within
from ...policy.secrets.redaction import Redactor
from ..changes.edits import Edit
from ..path_table import PathTable
from ..scan.tree import Tree
from ..walk import CTIME, MODE, Entry
from .baseline import STAMP_LENGTH, Baseline, Seen, Stamp
from .keeper import Keeper, unsettled
from .record import Record, Step

HIDDEN = "it is hidden"
DEPENDENCIES = "it is a dependency folder"
REPOSITORY = "it is a git directory"
UNLISTED = "it cannot be listed"

_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta", "bin", "lib", "Scripts", "Lib")


@dataclass
class Difference:
    """How a baseline has to change."""

    changed: PathTable[Stamp]
    gone: list[str]
    left_out: dict[str, str]

    def keep(self, baseline: Baseline, keeper: Keeper) -> Iterator[dict[str, Seen]]:
        """Keeps the changed paths. Afterwards `gone` also has those that vanished meanwhile."""
        vanished = {path for path in self.changed if path in baseline.stamps}
        used = baseline.room_without([*vanished, *self.gone]) if self.changed else 0
        for batch in keeper.keep(self.changed, used):
            vanished.difference_update(batch)
            yield batch
        self.gone += vanished


def closed_folders(tree: Tree) -> dict[str, str]:
    """What a fresh scan stays out of, because the container cannot write there."""
    dependencies = dict.fromkeys(tree.dependencies, DEPENDENCIES)
    return dependencies | dict.fromkeys(tree.repositories, REPOSITORY)


def still_closed(baseline: Baseline, tree: Tree) -> dict[str, str]:
    return {
        path: reason
        for path, reason in baseline.left_out.items()
        if reason in (DEPENDENCIES, REPOSITORY) and path in tree.entries
    }


def all_differing(baseline: Baseline, entries: PathTable[Entry]) -> list[str]:
    stamps: PathTable[Stamp] = PathTable()
    for folder in entries.folders():
        found = entries.in_folder(folder).items()
        stamps.set_folder(folder, {name: entry[:STAMP_LENGTH] for name, entry in found})
    return stamps.differing(baseline.stamps)


def compare(
    baseline: Baseline,
    tree: Tree,
    paths: Iterable[str],
    closed: Mapping[str, str],
    redactor: Redactor,
) -> Difference:
    """Only `paths` can differ, apart from those that are newly left out or let in."""
    left_out = {**closed, **dict.fromkeys(tree.hidden, HIDDEN)}
    left_out.update(dict.fromkeys(tree.opaque - closed.keys(), UNLISTED))
    paths = set(paths)
    if moved := {path for path, _ in left_out.items() ^ baseline.left_out.items()}:
        starts = tuple(moved)
        paths.update(p for p in chain(baseline.stamps, tree.entries) if p.startswith(starts))
    names_hold_keys = redactor.holds_known("\n".join(paths))
    changed: PathTable[Stamp] = PathTable()
    gone: list[str] = []
    for path in sorted(paths):  # A folder comes before what is in it.
        entry, outer = tree.entries.get(path), within(path, left_out)
        if entry and outer is None and (reason := _whole_reason(path, tree, baseline)):
            left_out[outer := path] = reason
        # The mode of a folder that cannot be listed is often the very thing to take back.
        is_visible = outer is None or (outer == path and left_out[path] == UNLISTED)
        if entry and is_visible and not (names_hold_keys and redactor.holds_known(path)):
            changed[path] = entry[:STAMP_LENGTH]
        elif path in baseline.stamps:
            gone.append(path)
    return Difference(changed, gone, left_out)


def add_to_record(
    record: Record, baseline: Baseline, difference: Difference, seen: Mapping[str, Seen]
) -> None:
    """Call before the baseline takes the difference."""
    step = Step()
    for path in (*seen, *difference.gone):
        before, after = baseline.get(path), seen.get(path)
        if before and before.why_not_kept:
            if not (after and _same_but_unsettled(before.stamp, after.stamp)):
                record.uncovered.setdefault(path, before.why_not_kept)
            if path not in record.turn.edits:
                continue
        elif path not in record.turn.edits and (
            path in record.uncovered or (not before and within(path, baseline.left_out) is not None)
        ):
            continue  # What it held when the turn began is not known.
        if after and after.why_not_kept:
            record.uncovered[path] = after.why_not_kept
        else:
            record.uncovered.pop(path, None)
        step.edits[path] = Edit(before.entry if before else None, after.entry if after else None)
        modes = [side.folder_mode if side else None for side in (before, after)]
        step.folder_modes[path] = (modes[0], modes[1])
        record.in_git.update((s.digest, s.blob) for s in (before, after) if s and s.blob)
    record.turn = record.turn.then(step)
    record.packs = sorted({*record.packs, *baseline.packs})
    for path, reason in difference.left_out.items() ^ baseline.left_out.items():
        if within(path.rpartition("/")[0], difference.left_out) is None:
            record.uncovered[path] = difference.left_out.get(path, reason)


def _whole_reason(path: str, tree: Tree, baseline: Baseline) -> str:
    """Why a new path is left out with all that is in it. An old folder stays covered."""
    name = folded_name(path)
    if name == ".git":
        return REPOSITORY
    if not S_ISDIR(tree.entries[path][MODE]) or path in baseline.stamps:
        return ""
    signs = [s for s in _ENVIRONMENT_SIGNS if f"{path}/{s}" in tree.entries]
    return DEPENDENCIES if name in DEPENDENCY_NAMES or is_environment(signs) else ""


def _same_but_unsettled(before: Stamp, after: Stamp) -> bool:
    return before == after or (not before[CTIME] and before == unsettled(after))
