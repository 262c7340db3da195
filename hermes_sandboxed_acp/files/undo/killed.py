"""Completes the record of a turn whose run was killed, from the baseline that the run left.

`undo` does this, or else the next run in the folder. The user may have worked there for days by
then, and nothing on disk says who changed a file. So change times decide:

    changed before the run died     it is the turn's
    changed later                   it may be both's, so `undo` refuses it unless it is forced
    made later                      it is the user's, and stays
    deleted                         it comes back, which loses nothing
"""

import time

from ...errors import UsageError
from ...policy.files.paths import ancestors
from ...policy.secrets.redaction import Redactor
from ..scan.scanner import WorkspaceScanner
from ..scan.tree import UNSCANNED, Tree
from ..walk import CTIME, walk
from . import comparison
from .baseline import Baseline
from .folder_modes import add_top_mode
from .keeper import Keeper
from .presence import live_runs
from .record import Record, readable
from .store import Store, is_held

MADE_LATER = "it was made or added to after the run died"

_GRACE_SECONDS = 0.7  # This covers one heartbeat, and the last moments of the container.


def complete_killed_turns(scanner: WorkspaceScanner, store: Store, redactor: Redactor) -> set[str]:
    """Returns the baselines that open records still need. The store is locked, the scan fresh."""
    needed = set()
    for record in readable(store, "*.open"):
        if record.baseline:
            is_alive = is_held(store.baselines / record.baseline)
        else:
            is_alive = any(other.run == record.run for other in live_runs(record.root))
        if is_alive or not _complete(record, scanner, store, redactor):
            needed.add(record.baseline)
    return needed


def last_record(scanner: WorkspaceScanner, store: Store, redactor: Redactor, run: str) -> Record:
    """The record to which the commits that a killed run left are added."""
    complete_killed_turns(scanner, store, redactor)
    records = [record for record in readable(store, f"{run}.*") if record.run == run]
    if records and records[-1].killed and not records[-1].last_step:
        return records[-1]
    number, now = max((record.number for record in records), default=0) + 1, time.time()
    return Record(scanner.root, run, number, now, ended=now, killed=True)


def _complete(record: Record, scanner: WorkspaceScanner, store: Store, redactor: Redactor) -> bool:
    if record.baseline and not record.ended:
        try:
            baseline = Baseline.read(store.baselines / record.baseline)
        except (FileNotFoundError, ValueError):
            record.uncovered["."] = "what the folder held before the turn is no longer known"
        else:
            try:
                _add_last_changes(record, baseline, scanner, store, redactor)
            except UsageError:  # The agent made more files than we list. Some may go later.
                return False
    record.killed, record.ended = True, record.ended or time.time()
    if record.is_empty:
        record.remove(store)
    else:
        record.save(store)
    return True


def _add_last_changes(
    record: Record, baseline: Baseline, scanner: WorkspaceScanner, store: Store, redactor: Redactor
) -> None:
    record.ended = baseline.path.stat().st_mtime
    death_ns = (record.ended + _GRACE_SECONDS) * 10**9
    # A fresh scan stays out of any folder that looks like an environment, as `src` may by now.
    unlisted = (comparison.DEPENDENCIES, comparison.REPOSITORY)
    tree = Tree(*walk(scanner.root, {p for p, why in baseline.left_out.items() if why in unlisted}))
    tree.hidden = {path: rule for path, rule in scanner.tree.hidden.items() if rule != UNSCANNED}
    for path, reason in baseline.left_out.items():
        if reason == comparison.HIDDEN and path in tree.entries:
            tree.hidden[path] = reason

    def is_later(path: str) -> bool:
        # A file keeps its change time when the folder above it is renamed.
        new_folders = [folder for folder in ancestors(path) if folder not in baseline.stamps]
        return any(tree.entries[step][CTIME] > death_ns for step in (path, *new_folders))

    paths = comparison.all_differing(baseline, tree.entries)
    closed = comparison.still_closed(baseline, tree)
    difference = comparison.compare(baseline, tree, paths, closed, redactor)
    later = set(filter(is_later, difference.changed))
    made_later = {path for path in later if path not in baseline.stamps}
    for path in made_later:
        del difference.changed[path]
    keeper = Keeper(scanner, store, redactor, baseline.packs)
    seen = {path: one for batch in difference.keep(baseline, keeper) for path, one in batch.items()}
    comparison.add_to_record(record, baseline, difference, seen)
    record.doubtful = sorted(later.intersection(record.turn.edits))
    for path in later:
        record.turn.folder_modes.pop(path, None)
    add_top_mode(record)
    if record.turn:
        outermost = [path for path in made_later if path.rpartition("/")[0] not in made_later]
        record.uncovered.update(dict.fromkeys(outermost, MADE_LATER))
