"""Clears up after `git submodule update` or `add` of a submodule that the host has not cloned.

Git puts such a clone in the private directory, under `modules/`, and leaves a `.git` file in the
user's folder that points to it. On the host that file leads nowhere, and `git status` then fails
for the whole project. So the file is removed, and the agent's commits in the clone are kept (G6).
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ...errors import UsageError
from ...policy.files import git_config
from .. import nofollow
from ..changes.edits import path_fault
from ..scan.scanner import WorkspaceScanner
from ..walk import walk
from . import private_pool
from .private_home import Home
from .private_report import GitReport
from .repositories import named_directory, read_text

_MOST_CLONES = 1000
_MAX_REFLOG = 1 << 20
# A line of a reflog that neither a clone nor a checkout wrote.
_OWN_WORK = re.compile(rb"\t(?!clone:|checkout:)")


def unhook(scanner: WorkspaceScanner, home: Home) -> list[str]:
    """Removes each `.git` file that leads to such a clone. Returns the submodules' paths."""
    unhooked = []
    declared = _declared(scanner.root, home.record.path.removesuffix(".git"), home.files.folder)
    for path, clone in islice(declared, _MOST_CLONES):
        if not nofollow.is_folder(clone) or scanner.hidden_rule(path, True):
            continue
        target = named_directory(scanner.root / path / ".git")
        if target and not os.path.lexists(target):
            with suppress(OSError), nofollow.open_folder(scanner.root / path) as parent:
                os.unlink(".git", dir_fd=parent)
                unhooked.append(path)
    return unhooked


def set_aside_commits(home: Home, report: GitReport) -> None:
    """Call this once the agent is gone, and before its private directory is emptied."""
    modules = home.files.folder / "modules"
    if home.record.mode != "direct" or not nofollow.is_folder(modules):
        return
    try:
        logs = [path for path in walk(modules)[0] if path.endswith("/logs/HEAD")]
        for log in sorted(logs, key=len, reverse=True)[:_MOST_CLONES]:  # the nested ones first
            lines = nofollow.read_file(modules / log, _MAX_REFLOG, truncate=True)
            if _OWN_WORK.search(lines or b""):
                name = log.removesuffix("/logs/HEAD")
                destination = private_pool.set_aside_folder(home.record.run_id, name)
                home.set_aside_clone(f"modules/{name}", destination)
                report.tell_of_submodule_set_aside(name, destination)
    except (UsageError, OSError) as error:  # What an agent left there must not stop every start.
        report.tell_of_submodules_lost(error)


def _declared(root: Path, prefix: str, folder: Path) -> Iterator[tuple[str, Path]]:
    """Each submodule of the checkout at `prefix`, and where `folder` would have its clone."""
    waiting = [(prefix, folder)]
    for checkout, own in waiting:  # It grows by each submodule, which may have submodules too.
        if not nofollow.is_folder(own / "modules"):
            continue
        for setting in git_config.parse(read_text(root / checkout / ".gitmodules")):
            name, path = setting.subsection or "", setting.value
            if setting.name == "submodule.*.path" and not (path_fault(name) or path_fault(path)):
                yield checkout + path, own / "modules" / name
                waiting.append((f"{checkout}{path}/", own / "modules" / name))
