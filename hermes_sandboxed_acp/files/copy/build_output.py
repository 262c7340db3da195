"""Finds the large build folders that a copy can do without, such as Cargo's `target`.

The agent builds its own there, which stays in the container. So a folder qualifies only if it is
plainly a build's: by its name or by a build tool's mark, ignored by git, and with nothing tracked.
"""

import shlex
from collections.abc import Mapping

from ...policy.files.paths import matcher, within
from ...policy.files.patterns import literal
from ...report import escaping
from ..changes.git_ignore import ignored_among
from ..listing import listing
from ..scan.scanner import WorkspaceScanner
from ..walk import SIZE

LARGE_BYTES, LARGE_PATHS = 50 << 20, 5000

_NAMES = {
    *("target", "build", "_build", ".build", "builddir", "dist", "dist-newstyle", "out", "obj"),
    *(".next", ".nuxt", ".svelte-kit", ".angular", ".turbo", ".parcel-cache", ".gradle", ".tox"),
    *(".nox", ".stack-work", ".dart_tool", ".zig-cache", "zig-out", "DerivedData"),
}
_MARKS = ("/CACHEDIR.TAG", "/CMakeCache.txt")
_MOST_NAMED = 3


def large_build_folders(scanner: WorkspaceScanner) -> dict[str, int]:
    """Each with its size. Those that `workspace.include` matches are not among them."""
    tree, is_included = scanner.tree, matcher("include", scanner.settings.include)
    found = {path for path in tree.entries.folders() if path.rpartition("/")[2] in _NAMES}
    found.update(path.rpartition("/")[0] for path in tree.entries if path.endswith(_MARKS))
    large = {}
    for folder in found:
        if within(folder, tree.hidden) is None:
            paths = tree.entries.below(folder)
            size = sum(tree.entries[path][SIZE] for path in paths)
            if size > LARGE_BYTES or len(paths) > LARGE_PATHS:
                large[folder] = size
    asked = [f"{folder}/" for folder in large if not is_included(folder, True)]
    ignored = {name[:-1] for name in ignored_among(scanner, asked, untracked=True)}
    return {
        path: large[path] for path in ignored if within(path.rpartition("/")[0], ignored) is None
    }


def left_out_notice(folders: Mapping[str, int]) -> str:
    largest = escaping.line(shlex.quote(f"/{literal(max(folders, key=folders.__getitem__))}"))
    return (
        f"The copy lacks the git-ignored build output in {listing(folders, _MOST_NAMED)}, and what "
        f"the agent builds there stays inside. To bring it in, use --include {largest}."
    )
