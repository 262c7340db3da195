"""Writes the change report that a killed run never wrote, and clears the setuid bits that it left.

The next run in the workspace does this before its agent starts, whatever its own mode is. It gives
the dead run's checkpoint to the same `ChangeTracker` that a live run uses.

Nothing on disk says who changed a file, and the user may have worked in the folder for days since.
So a change time after the run's death clears a path of suspicion, as far as that is safe:

    the run died      it is reported
    during a turn     whatever is flagged or deleted, and other changes from before its death
    between turns     only what is flagged and from before its death, as a live run would

Between turns is how Hermes usually ends, so that case is silent unless something was planted.
"""

from contextlib import suppress
from dataclasses import replace

from ...errors import UsageError
from ...records import Change
from ...report.reporter import Reporter
from ..changes.merge import join_reasons, merge_changes
from ..listing import listing
from ..path_table import PathTable
from ..scan.scanner import WorkspaceScanner
from ..scan.tree import Tree
from ..walk import CTIME, MODE, SIZE, Entry
from . import checkpoint
from .checkpoint import Checkpoint
from .tracker import Baseline, ChangeTracker, matters_between_turns

# A live run touches its checkpoint this often. The grace also covers its container's last moments.
HEARTBEAT_SECONDS = 2
GRACE_SECONDS = 10

_MOST_NAMED = 10


def report_killed_runs(scanner: WorkspaceScanner, reporter: Reporter) -> list[Change]:
    """Tell the user and the audit log what killed runs changed. Returns the flagged changes.

    Call it just after `scanner.scan()`. It leaves the scanner with a fresh scan again.
    """
    flagged: list[Change] = []
    for path, file in checkpoint.abandoned(scanner.root):
        try:
            found = checkpoint.read(file)
        except (OSError, ValueError) as error:
            reporter.tell(
                f"An earlier run was killed here, and what it changed is not known, because {path} "
                f"cannot be read: {error}. Check the folder, then delete that file."
            )
            continue
        if found and found.folders:
            try:
                changes = _unreported_changes(found, scanner)
            except UsageError as error:  # The dead run may have made more files than we scan.
                reporter.tell(
                    f"Run {found.run_id} ended before it could report its changes to this folder, "
                    f"and they are not known, so check before you run anything. {error.message}"
                )
            else:
                flagged = merge_changes(flagged, _report(found.run_id, changes, reporter))
        # It goes last, so that a run which is killed in turn leaves the job to the one after it.
        with suppress(OSError):
            path.unlink()
    return flagged


def _unreported_changes(found: Checkpoint, scanner: WorkspaceScanner) -> list[Change]:
    fresh = scanner.tree
    closed = set(found.folders["closed"])
    # A fresh scan stays out of a `node_modules` or a repository that the dead run made. To see
    # what that run would have seen, we stay out of only the folders that it could not write.
    tree = fresh
    if not closed.issuperset(_closed_folders(scanner)):
        tree = scanner.rescan(closed)
    death_ns = found.last_alive_ns + GRACE_SECONDS * 10**9

    def is_later(path: str) -> bool:
        return path in tree.entries and tree.entries[path][CTIME] > death_ns

    changed = _new_or_changed(found, tree)
    if found.in_turn:
        changed += [path for path in found.rows if path not in tree.entries]
    else:
        changed = [path for path in changed if not is_later(path)]
    tracker = ChangeTracker(scanner, _baseline(found, changed))
    # The container could not write to the closed folders, so whatever happened there is the user's.
    changes = tracker.advance(replace(tree, changed=changed), closed)
    if found.in_turn:
        changes = [c for c in changes if c.host_executable or not is_later(c.path)]
    else:
        changes = [change for change in changes if matters_between_turns(change)]
    # Clearing a bit moves a change time, which the mounts are later checked against.
    if tree is not fresh or any(change.host_executable for change in changes):
        scanner.scan()
    earlier = [change for batch in found.unreported.values() for change in batch]
    return merge_changes(earlier, changes)


def _closed_folders(scanner: WorkspaceScanner) -> set[str]:
    """The folders whose contents the present scan may lack."""
    tree = scanner.tree
    return {*tree.dependencies, *tree.repositories}


def _new_or_changed(found: Checkpoint, tree: Tree) -> list[str]:
    """Every change moves the change time. The size and mode help where that clock is coarse."""
    row_of, modes, sizes, ctimes = found.rows.get, found.modes, found.sizes, found.ctimes
    return [
        path
        for path, entry in tree.entries.items()
        if (row := row_of(path)) is None
        or ctimes[row] != entry[CTIME]
        or sizes[row] != entry[SIZE]
        or modes[row] != entry[MODE]
    ]


def _baseline(found: Checkpoint, changed: list[str]) -> Baseline:
    """The dead run's baseline, as far as the tracker needs it to judge the `changed` paths."""
    entries: PathTable[Entry] = PathTable()
    for path in changed:
        if (row := found.rows.get(path)) is not None:
            entries[path] = (found.modes[row], found.sizes[row], 0, found.ctimes[row], 0, 0, 0)
    folders = found.folders
    tree = Tree(
        entries,
        set(folders["opaque"]),
        dependencies=folders["dependencies"],
        repositories=folders["repositories"],
    )
    return Baseline(tree, folders["whole"], found.manifests)


def _report(run_id: str, changes: list[Change], reporter: Reporter) -> list[Change]:
    """Returns the flagged changes, marked as the dead run's."""
    if not changes:
        return []
    origin = f"left unreported by run {run_id}"
    marked = [replace(change, reason=join_reasons(change.reason, origin)) for change in changes]
    for change in sorted(marked, key=lambda change: not change.host_executable):
        reporter.event("change", **vars(change))

    flagged = [f"{change.path} ({change.reason})" for change in changes if change.host_executable]
    others = [f"{c.path} ({c.change})" for c in changes if not c.host_executable]
    parts = [f"Run {run_id} ended before it could report its changes to this folder."]
    if flagged:
        parts.append(f"Your machine may run these unasked: {listing(flagged, _MOST_NAMED)}.")
    if others:
        label = "Also changed" if flagged else "Changed"
        parts.append(f"{label}: {listing(others, _MOST_NAMED)}.")
    parts.append(
        f"Your own edits may be among them. `acp-sandbox log {reporter.run_id}` has the list."
    )
    reporter.tell(" ".join(parts))
    return [change for change in marked if change.host_executable]
