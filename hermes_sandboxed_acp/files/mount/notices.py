"""What the user is told about a mounted workspace, apart from its changes."""

from pathlib import Path

from ...report.reporter import Reporter
from ...state import state_home
from ..listing import listing
from ..scan.scanner import WorkspaceScanner
from ..scan.tree import UNSCANNED, Tree
from .checkpoint import CheckpointWriter

_MOST_NAMED = 5


def tell_of_scan(reporter: Reporter, scanner: WorkspaceScanner, tree: Tree) -> None:
    if unscanned := [path for path, rule in tree.hidden.items() if rule == UNSCANNED]:
        names = listing(unscanned, _MOST_NAMED)
        reporter.tell_once(
            scanner.root,
            f"Hidden, because it is unreadable or too deep to scan for secrets: {names}.",
        )
    if "" in tree.protected:
        rule = tree.protected[""]
        reporter.tell(
            f"The workspace is read-only, because it is {rule}. Work in another checkout."
        )
    matches = (scanner.rules.private(path, True) for path in tree.dependencies)
    if scanner.settings.private and not any(matches):
        remedy = "Create the folder first; it may stay empty."
        reporter.tell_once(scanner.root, f"`workspace.private` matches no folder. {remedy}")


def tell_of_stranded_reviews(reporter: Reporter, root: Path) -> None:
    """An earlier run may have worked on a copy, and ended before its work was applied."""
    # Imported here, while the container starts, so that the import costs no time.
    from ..changes import review_store

    for sentence in review_store.left_behind(root):
        reporter.tell(sentence)


def tell_of_failed_checkpoint(reporter: Reporter, checkpoint: CheckpointWriter) -> None:
    if error := checkpoint.error:
        reporter.tell(
            "If this run is killed, the next one may not be able to report its changes: "
            f"{state_home()} cannot be written ({error.strerror})."
        )
