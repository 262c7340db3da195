"""Finds the user's repository for a change, and lets a throwaway git judge files as theirs does."""

import os
from pathlib import Path

from ...errors import UsageError
from ...policy.files import git_config
from .. import enclosing
from ..git import repositories
from ..git.launcher import IsolatedGit
from ..git.repositories import Repository, read_text
from ..git.settings import filter_names, host_config
from ..scan.scanner import WorkspaceScanner
from .refusal import RepositoryGone


def dotgit_of(checkout: str) -> str:
    return f"{checkout}/.git".lstrip("/")


def repository_of(root: Path, checkout: str) -> Repository:
    if found := repositories.locate(root, dotgit_of(checkout)):
        return found
    raise RepositoryGone({dotgit_of(checkout): "the agent's commits are for it, and it is gone"})


def checkout_around(root: Path) -> tuple[Repository, str] | None:
    """The repository that the workspace is in, and its path there: "", or one like "src/"."""
    try:
        top = root if os.path.lexists(root / ".git") else enclosing.repository_of(root)
    except UsageError:
        return None
    if found := repositories.locate(top, ".git"):
        return found, "".join(f"{name}/" for name in root.relative_to(top).parts)
    return None


def adopt_settings(
    git: IsolatedGit, scanner: WorkspaceScanner, repository: Repository, place: str, *keys: str
) -> list[str]:
    """Gives `git` the user's ignore and attribute files, and these keys of the section `core`.

    `place` leads from the workspace to the checkout. Returns the names of the user's filters,
    which are programs and are left out.
    """
    host, info = host_config(scanner, repository, place), repository.common / "info"
    wanted = {f"core.{key}" for key in keys}
    settings = [one for one in (*host.users, *host.own, *host.environment) if one.name in wanted]
    files = {
        "config": read_text(git.folder / "config") + git_config.written(settings),
        "info/exclude": read_text(info / "exclude"),
        "info/attributes": read_text(info / "attributes"),
        # The git directory is also this git's HOME.
        ".config/git/ignore": host.ignores(),
        ".config/git/attributes": host.attributes(),
    }
    for name, text in files.items():
        (git.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (git.folder / name).write_bytes(os.fsencode(text))
    return filter_names(host)
