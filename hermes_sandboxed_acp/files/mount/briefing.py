"""Tells the agent what is hidden and read-only, so that it does not waste a turn finding out."""

from ..listing import listing
from ..scan.scanner import WorkspaceScanner

_MOST_NAMED = 20


def briefing(scanner: WorkspaceScanner, *, read_only: bool) -> str:
    tree = scanner.tree
    protected = [path for path in tree.protected if path in tree.entries]
    lists = {
        "Hidden, so they look empty and cannot be changed": list(tree.hidden),
        "Read-only": protected,
        "Your own, to install into; they can be emptied, but not removed": list(tree.dependencies),
    }
    lines = [f"{label}: {listing(paths, _MOST_NAMED)}." for label, paths in lists.items() if paths]
    if read_only or "" in tree.protected:
        lines.insert(0, "The whole workspace is read-only.")
    return "\n".join(lines)
