"""Asks git which files the project's `.gitignore` files name. They come last when room is short."""

import contextlib
import os
from collections.abc import Collection

from ..git.launcher import GitFailed, git_over
from ..git.repositories import Repository
from ..scan.scanner import WorkspaceScanner


def ignored_paths(scanner: WorkspaceScanner, paths: Collection[str]) -> set[str]:
    """It needs no repository. Without git nothing counts as ignored."""
    root = scanner.root
    # A path that began with a colon would be taken for a pattern.
    given = b"".join(b"./" + os.fsencode(path) + b"\0" for path in paths)
    env = {"GIT_WORK_TREE": str(root), "GIT_LITERAL_PATHSPECS": "0"}
    repository = Repository(root / ".git", root / ".git")
    with contextlib.suppress(GitFailed), git_over(root, repository, objects=()) as git:
        command = ("check-ignore", "--no-index", "--stdin", "-z")
        found = git.run(*command, given=given, env=env, ok=(0, 1))
        return {os.fsdecode(path[2:]) for path in found.split(b"\0")[:-1]}
    return set()
