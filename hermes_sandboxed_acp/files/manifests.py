"""Finds the commands that a project's manifests call for, for `doctor`.

An agent may have written any of the project, so no symlink is followed, and the search is bounded.
"""

import functools
from collections import deque
from pathlib import Path

from ..policy.commands import toolchains
from . import nofollow

_DEEPEST = 3
_MOST_FOLDERS = 2000
_MOST_NAMES_LOOKED_UP = 20_000
_LONGEST_MANIFEST = 64 << 10
# The manifests in these are other people's, or made by a build.
_SKIPPED = {"node_modules", "vendor", "third_party", "target", "build", "dist", "fixtures"}


def needed_commands(root: Path) -> dict[str, str]:
    """Each command, with the path of the topmost manifest that calls for it."""
    needed: dict[str, str] = {}
    waiting, lookups_left = deque([(root, frozenset[str]())]), _MOST_NAMES_LOOKED_UP
    for _ in range(_MOST_FOLDERS):
        if not waiting:
            break
        folder, wrapped = waiting.popleft()
        names = sorted(nofollow.names_in(folder))
        if "pyvenv.cfg" in names:
            continue
        wrapped |= {tool for script, tool in toolchains.WRAPPERS.items() if script in names}
        may_descend = len(folder.parts) - len(root.parts) < _DEEPEST
        for name in names:
            read = functools.partial(_text_of, folder, name)
            for command in toolchains.called_for(name, names, read):
                if command not in wrapped:
                    needed.setdefault(command, str((folder / name).relative_to(root)))
            if may_descend and lookups_left and name not in _SKIPPED and not name.startswith("."):
                lookups_left -= 1
                if nofollow.is_folder(folder / name):
                    waiting.append((folder / name, wrapped))
    return needed


def _text_of(folder: Path, name: str) -> str:
    content = nofollow.read_file(folder / name, _LONGEST_MANIFEST, truncate=True)
    return (content or b"").decode(errors="replace")
