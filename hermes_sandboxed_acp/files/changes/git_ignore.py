"""Asks git which paths it ignores. The ignore files may be the agent's, so git is isolated."""

import os
from collections.abc import Callable, Collection
from pathlib import Path

from ...policy.files.paths import within
from .. import nofollow
from ..git import repositories
from ..git.launcher import GitFailed, git_over, lend_index
from ..git.repositories import Repository
from ..scan.scanner import WorkspaceScanner
from .checkouts import adopt_settings, checkout_around
from .edits import parents

IGNORE_FILE = ".gitignore"
MAX_IGNORE_BYTES = 1 << 20

_PATHS_AT_ONCE = 20_000

ReadIgnoreFile = Callable[[str], bytes | None]


def ignored_among(
    scanner: WorkspaceScanner,
    paths: Collection[str],
    read: ReadIgnoreFile | None = None,
    *,
    untracked: bool = False,
) -> set[str]:
    """Those of `paths` that an ignore rule matches, tracked or not. A folder's ends in a slash.

    `read` gives a `.gitignore` of the workspace by its path, and by default that is the user's.
    With `untracked`, a path that is or holds a tracked file does not count.
    Outside a repository, or if git fails, nothing is ignored.
    """
    root, dotgits = scanner.root, scanner.tree.repositories
    read = read or (lambda path: nofollow.read_file(root / path, MAX_IGNORE_BYTES))
    tops = {dotgit.rpartition("/")[0]: dotgit for dotgit in dotgits}
    by_top: dict[str, list[str]] = {}
    for path in paths:
        by_top.setdefault(within(path.rstrip("/").rpartition("/")[0], tops) or "", []).append(path)
    ignored = set()
    for top, inner in by_top.items():
        if top:
            repository, prefix = repositories.locate(root, tops[top]), ""
        else:
            repository, prefix = checkout_around(root) or (None, "")
        if repository:
            checkout = _Checkout(scanner, repository, f"{top}/".lstrip("/"), prefix, read)
            for start in range(0, len(inner), _PATHS_AT_ONCE):
                ignored |= checkout.ignored(inner[start : start + _PATHS_AT_ONCE], untracked)
    return ignored


class _Checkout:
    """`top` is where it lies in the workspace, or `prefix` where the workspace lies in it."""

    def __init__(
        self,
        scanner: WorkspaceScanner,
        repository: Repository,
        top: str,
        prefix: str,
        read: ReadIgnoreFile,
    ) -> None:
        self._scanner, self._repository, self._read = scanner, repository, read
        self._top, self._prefix = top, prefix
        self._place = top + "../" * prefix.count("/")

    def ignored(self, paths: list[str], untracked: bool) -> set[str]:
        names = {self._prefix + path.removeprefix(self._top): path for path in paths}
        folders = {"", *(f"{parent}/" for name in names for parent in parents(name.rstrip("/")))}
        # A repository of dotfiles may ignore the whole workspace, which then is no part of it.
        asked = [*names, self._prefix] if self._prefix else names
        # Git would take a colon at the start of a name for a pattern.
        given = os.fsencode("".join(f"./{name}\0" for name in asked))
        command = ("--no-literal-pathspecs", "check-ignore", "--stdin", "-z")
        try:
            with git_over(self._scanner.root, self._repository, objects=()) as git:
                if untracked:
                    lend_index(git, self._repository.own)
                files = {f"tree/{f}{IGNORE_FILE}": self._ignore_file(f) for f in folders}
                adopt_settings(git, self._scanner, self._repository, self._place, "ignorecase")
                for name, content in files.items():
                    if content:
                        (git.folder / name).parent.mkdir(parents=True, exist_ok=True)
                        (git.folder / name).write_bytes(content)
                matched = os.fsdecode(git.run(*command, given=given, ok=(0, 1)))
        except (GitFailed, OSError):
            return set()
        found = {name.removeprefix("./") for name in matched.split("\0")[:-1]}
        return set() if self._prefix in found else {names[name] for name in found}

    def _ignore_file(self, folder: str) -> bytes | None:
        if folder.startswith(self._prefix):
            return self._read(self._top + folder.removeprefix(self._prefix) + IGNORE_FILE)
        above = os.path.normpath(self._scanner.root / self._place / folder / IGNORE_FILE)
        return nofollow.read_file(Path(above), MAX_IGNORE_BYTES)
