"""Keeps the agent's git away from the files that the agent cannot read or write.

A mask looks like an emptied file, so git would stage it. A read-only file would stop a switch of
branches halfway. Git has a way to keep a path in the index and never touch its file: a sparse
checkout. So we check out all but those paths, and git treats them as being what the index says.
`private_guarded.py` later updates the real files on the host.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ...policy.files import git_config
from .. import nofollow
from ..changes.edits import NOT_A_NAME, NOT_A_PLAIN_PATH, path_fault
from ..scan.tree import Tree
from . import index_file, reading
from .repositories import Repository, read_text
from .update import GitState, GitUpdate, Staged

PATTERNS = "info/sparse-checkout"

# Without the last key, git would take the mere presence of a mask as a wish to have it checked out.
_SPARSE_CONFIG = b"""
[core]
\tsparseCheckout = true
\tsparseCheckoutCone = false
[index]
\tsparse = false
[sparse]
\texpectFilesOutsideOfPatterns = true
"""


def in_checkout(paths: Iterable[str], prefix: str) -> set[str]:
    """Those paths of the workspace that lie in the checkout at `prefix`, relative to it."""
    return {path.removeprefix(prefix) for path in paths if path and path.startswith(prefix)}


def exclude_at_any_level(paths: Iterable[str]) -> bytes:
    """An ignore file for these paths, whichever folder above them a repository begins in."""
    names = [path.split("/") for path in paths]
    return _patterns(sorted({"/".join(each[n:]) for each in names for n in range(len(each))}))


class Absent(NamedTuple):
    """What a copied workspace lacks, besides the hidden files and the dependency folders."""

    paths: Collection[str] = ()  # These are relative to the workspace.
    folder_names: Collection[str] = ()  # A folder of such a name is absent wherever it lies.


class LeftAlone:
    """The paths of one checkout, relative to it, that its git must not read or write.

    `once_hidden` are those at which the history has a secret. Checking out an old commit would
    otherwise write its empty placeholder into the user's folder.
    """

    def __init__(
        self,
        tree: Tree,
        prefix: str,
        once_hidden: Iterable[str],
        absent: Absent,
        *,
        with_protected: bool,
    ) -> None:
        protected = [path for path in tree.protected if with_protected and path in tree.entries]
        # These may be in another branch, even if they are not in the index now.
        self._in_some_commit = in_checkout(protected, prefix) | set(once_hidden)
        covered = in_checkout([*tree.hidden, *tree.dependencies, *absent.paths], prefix)
        self._folder_names = sorted(absent.folder_names)
        self.paths = sorted(self._in_some_commit | covered)

    def among(self, paths: Iterable[str]) -> list[str]:
        exact, folders = set(self.paths), tuple(f"{path}/" for path in self.paths)
        names = set(self._folder_names)
        return [
            path
            for path in paths
            if path in exact
            or path.startswith(folders)
            or (names and not names.isdisjoint(path.split("/")[:-1]))
        ]

    def added_to(
        self, settings: Mapping[str, bytes], repository: Repository, state: GitState
    ) -> dict[str, bytes]:
        """The files `settings`, with what makes git leave these paths alone."""
        files = dict(settings)
        files["info/exclude"] = files.get("info/exclude", b"") + b"\n" + self._patterns()
        is_sparse = reading.is_on(repository, "core.sparsecheckout")
        # `git status` has a line about a sparse checkout, so one is made only where it is needed.
        if is_sparse or self._in_some_commit or self.among(state.index):
            if is_sparse:
                users = os.fsencode(read_text(repository.own / PATTERNS))
            else:
                users = b"/*\n" + _patterns(_skipped_by_user(repository), "!")
            files[PATTERNS] = users + b"\n" + self._patterns("!")
            files["config"] += _SPARSE_CONFIG
        return files

    def _patterns(self, sign: str = "") -> bytes:
        by_name = "".join(f"{sign}**/{name}/**\n" for name in self._folder_names)
        return _patterns(self.paths, sign) + by_name.encode()


def agents_index(
    root: Path,
    repository: Repository,
    host: GitState,
    entries: Mapping[str, Staged],
    left_alone: LeftAlone,
) -> tuple[bytes | None, int | None]:
    """An index that has just `entries`, and the modification time that it must be given.

    It is made from the host's, whose stat data spares the first `git status` from reading every
    file. The bytes of the agent's own index are never shown to the host's git.
    """
    differences = {} if entries is host.index else _differences(host, entries)
    skipped = left_alone.among(entries)
    is_split = any(name.startswith("sharedindex.") for name in nofollow.names_in(repository.own))
    if differences or skipped or is_split or reading.is_on(repository, "index.sparse"):
        from .index_edit import edited_index  # It starts git, which most starts do not need.

        return edited_index(root, repository, differences, skip=skipped)
    found = nofollow.status(repository.own / "index")
    content = nofollow.read_file(repository.own / "index", index_file.MAX_INDEX_BYTES)
    return content, found.st_mtime_ns if found else None


def _differences(host: GitState, entries: Mapping[str, Staged]) -> dict[str, Staged]:
    moves = GitUpdate.between(GitState({}, index=host.index), GitState({}, index=entries)).index
    return {
        path: staged
        for path, (_, staged) in moves.items()
        if path_fault(path) not in (NOT_A_NAME, NOT_A_PLAIN_PATH)
    }


def _skipped_by_user(repository: Repository) -> list[str]:
    """A sparse checkout clears the skip-worktree flag of every path that its patterns include."""
    header = nofollow.read_file(repository.own / "index", 8, truncate=True)
    if header == b"DIRC\0\0\0\2":  # That version of the format has no room for the flag.
        return []
    contents = index_file.read_contents(repository.own, reading.hash_name(repository))
    flags = contents.flags if contents else {}
    return [path for path, flag in flags.items() if flag == "--skip-worktree"]


def _patterns(paths: Collection[str], sign: str = "") -> bytes:
    """One line for each path, and one for all that is below it."""
    patterns = map(git_config.pattern_for, paths)
    return os.fsencode("".join(f"{sign}{pattern}\n{sign}{pattern}/**\n" for pattern in patterns))
