"""`workspace.substitute`: hidden files that show another file's content.

A substitute is only ever a copy of what the agent can read anyway (G1). An entry that cannot take
effect is passed over here, so its file is just hidden. `check_settings` tells the user.
"""

import posixpath
from stat import S_ISREG
from typing import TYPE_CHECKING

from ..policy.files.paths import within
from . import nofollow
from .walk import MODE, SIZE, entry_of

if TYPE_CHECKING:  # The scanner imports this module.
    from .scan.scanner import WorkspaceScanner

MAX_BYTES = 1 << 20


def substitutes(scanner: "WorkspaceScanner") -> dict[str, bytes]:
    """Each hidden file of the last scan that shows other content, with that content."""
    found = {}
    for path, source in sources(scanner).items():
        content = nofollow.read_file(scanner.root / source, MAX_BYTES)
        status = nofollow.status(scanner.root / source)
        # What has taken the source's place since the scan could be a secret.
        if content is not None and status and entry_of(status) == scanner.tree.entries[source]:
            found[path] = content
    return found


def sources(scanner: "WorkspaceScanner") -> dict[str, str]:
    """Each hidden file that shows another's content, with that other file. It does no I/O."""
    tree = scanner.tree
    return {
        path: source
        for path, source in configured(scanner).items()
        if path in tree.hidden and _is_file(scanner, path) and not source_fault(scanner, source)
    }


def configured(scanner: "WorkspaceScanner") -> dict[str, str]:
    """The setting, with `./.env` read as `.env`."""
    pairs = scanner.settings.substitute.items()
    return {posixpath.normpath(path): posixpath.normpath(source) for path, source in pairs}


def source_fault(scanner: "WorkspaceScanner", source: str) -> str:
    """Why this file cannot be shown in another's place. Empty if it can."""
    tree = scanner.tree
    if not _is_file(scanner, source) or within(source, tree.dependencies) is not None:
        return "is not a regular file of the project"
    if scanner.hidden_rule(source):
        return "is hidden itself"
    return f"is over {MAX_BYTES >> 20} MiB" if tree.entries[source][SIZE] > MAX_BYTES else ""


def _is_file(scanner: "WorkspaceScanner", path: str) -> bool:
    """A scan follows no symlink, so a path that leads through one is not among its entries."""
    return path in scanner.tree.entries and S_ISREG(scanner.tree.entries[path][MODE])
