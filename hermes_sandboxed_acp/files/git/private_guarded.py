"""Updates the user's hidden and protected files after the agent has switched branches.

The agent's git moves such a file in the index only, so the host would show it as changed. We write
the file in its stead, if it is clean. `private_versions.py` has made sure before that the new
version is the user's own, so that this is no way around the file's protection (G4).
"""

import hashlib
import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ...policy.files.paths import within
from ...records import Change
from .. import nofollow
from ..changes.edits import MAX_FILE_BYTES
from ..changes.host_files import located, status_of
from ..location import owner_of
from ..scan.scanner import WorkspaceScanner
from .launcher import GitFailed, IsolatedGit, git_over
from .private_files import PrivateFiles
from .reading import hash_name
from .repositories import locate
from .update import GitUpdate, Staged

Moves = Mapping[str, tuple[Staged, Staged]]


def move_files(scanner: WorkspaceScanner, dotgit: str, moves: Moves) -> list[Change]:
    """Makes each move whose file is as its first side has it, and reports those that are made."""
    root, prefix, changes = scanner.root, dotgit.removesuffix(".git"), []
    if not (moves and (repository := locate(root, dotgit))):
        return []
    algorithm = hash_name(repository)
    with git_over(root, repository) as git:
        for name, (before, after) in moves.items():
            path = prefix + name
            if any(e.stage or not stat.S_ISREG(e.mode) for e in (*before, *after)):
                continue
            rule = scanner.protected_rule(path)
            # The agent's versions of the files in a private dependency folder are not noted.
            if not rule and within(path, scanner.tree.dependencies) is not None:
                continue
            with suppress(OSError, GitFailed):
                if _holds(root, path, before, algorithm):
                    _write(git, root, path, before, after)
                elif not _holds(root, path, after, algorithm):  # A killed run may have written it.
                    continue
                kind: Literal["created", "modified", "deleted"] = (
                    "deleted" if not after else "modified" if before else "created"
                )
                reason = (
                    f"{rule}, as it is in the commit that the agent checked out" if rule else ""
                )
                changes.append(Change(path, kind, bool(rule), reason))
    return changes


def match_index(scanner: WorkspaceScanner, dotgit: str, update: GitUpdate) -> list[Change]:
    """For `undo`, which stores no hidden file: moves those that `update` has moved in the index."""
    prefix = dotgit.removesuffix(".git")
    hidden = {p: pair for p, pair in update.index.items() if scanner.hidden_rule(prefix + p)}
    return move_files(scanner, dotgit, hidden)


def _holds(root: Path, path: str, staged: Staged, algorithm: str) -> bool:
    found = status_of(root, path)
    if not (found and staged):
        return not (found or staged)
    content = nofollow.read_file(root / path, MAX_FILE_BYTES)
    if content is None or found.st_nlink > 1:
        return False
    blob = hashlib.new(algorithm, b"blob %d\0%b" % (len(content), content)).hexdigest()
    return blob == staged[0].object_id


def _write(git: IsolatedGit, root: Path, path: str, before: Staged, after: Staged) -> None:
    if not after:
        with located(root, path) as (parent, name):
            os.unlink(name, dir_fd=parent)
        return
    content = git.run("cat-file", "blob", after[0].object_id, limit=MAX_FILE_BYTES)
    if not before:
        PrivateFiles(root, owner_of(root)).write(path, b"")
    # It is written in place. A new file would not be under the mount that guards the old one.
    with located(root, path) as (parent, name):
        descriptor = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    with open(descriptor, "wb") as file:
        file.write(content)
        file.truncate()
        mode = os.fstat(descriptor).st_mode & 0o666
        os.fchmod(descriptor, mode | (mode & 0o444) >> 2 if after[0].mode & 0o100 else mode)
