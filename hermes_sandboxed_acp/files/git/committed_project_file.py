"""Reads a workspace's `.acp-sandbox.yaml` as one commit has it, for the GitHub action.

The checkout is a pull request's. So the commit is named by its id, which no fork can give to other
content, and git runs under none of the checkout's config or refs.
"""

import re
from pathlib import Path

from ...errors import UsageError
from ...policy.files.paths import PROJECT_FILE_NAME
from ..enclosing import repository_of
from .launcher import GitFailed, git_over
from .repositories import locate

_COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def committed_project_file(root: Path, commit: str, limit: int) -> bytes:
    """Empty if the commit has no such file. Raises SandboxError if that cannot be told."""
    top = repository_of(root)
    repository = locate(top, ".git")
    if not (repository and _COMMIT_ID.fullmatch(commit)):
        raise UsageError("bad_usage", f"The base commit {commit!r} cannot be read in {top}.")
    path = str(root.relative_to(top) / PROJECT_FILE_NAME)
    with git_over(root, repository) as git:
        try:
            listed = git.run("ls-tree", "-z", "--full-tree", commit, "--", path).split()
        except GitFailed:
            message = f"The checkout lacks the base commit {commit}."
            raise UsageError("bad_usage", message, "Check it out with `fetch-depth: 0`.") from None
        if not listed:
            return b""
        mode, _, blob = listed[:3]
        if not mode.startswith(b"100"):
            raise UsageError("bad_config", f"{path} is not a regular file in the base commit.")
        return git.run("cat-file", "blob", blob.decode(), limit=limit)
