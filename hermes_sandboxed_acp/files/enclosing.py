"""Finds the repository that a folder lies in, without trusting what an agent may have written.

Git is not asked: `core.worktree` in a planted `.git` would make it name any folder. The answer is
always a folder above the given one, and must be fit to be a workspace. A `.git` that a change
report has named as new is remembered and passed over, so that it neither widens a later workspace
nor cuts one short.

The record is one file for each such `.git`, which holds its path and is dropped once that has gone.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import UsageError
from ..records import Change
from ..state import folder_key, state_folder, state_home, write_atomically
from .location import check_location

_PLANTED = ("planted-git", "v1")


def repository_of(folder: Path, sockets: Sequence[Path] = ()) -> Path:
    """The top of the checkout that is or holds the real path `folder`. Raises UsageError.

    As for git, the nearest counts, so in a submodule it is the submodule.
    """
    tops = [top for top in (folder, *folder.parents) if os.path.lexists(top / ".git")]
    if tops == [folder]:
        return folder  # Whoever made it, it changes nothing.
    top = next((top for top in tops if not _record_of(top).exists()), None)
    if top is None and tops:
        remedy = f"If you have checked it, delete {_record_of(tops[0])}."
        raise _none(f"{tops[0] / '.git'} was made by an agent.", remedy)
    if top is None:
        raise _none(f"{folder} is in no git repository.")
    if top == folder:
        return top
    # This import is slow, and a start at the top of a repository does not get here.
    from .git.repositories import locate

    try:
        check_location(top, sockets)
    except UsageError as error:
        raise _none(error.message) from None
    # Git has the same rule, since another user can write to a shared folder above ours.
    if os.lstat(top / ".git").st_uid != folder.stat().st_uid:
        raise _none(f"{top / '.git'} has another owner than {folder}.")
    repository = locate(top, ".git")
    if not (repository and os.path.lexists(repository.own / "HEAD")):
        raise _none(f"{top / '.git'} is no git directory, or names one that does not point back.")
    return top


def repositories_above(folder: Path) -> list[Path]:
    """Each folder above that has a `.git` and could be a workspace, whoever made that `.git`."""
    found = []
    for top in folder.parents:
        if os.path.lexists(top / ".git"):
            with suppress(UsageError):
                found.append(check_location(top))
    return found


def leads_into(path: Path, roots: Iterable[Path]) -> bool:
    """Whether the path, or any symlink on the way to it, lies in one of these folders."""
    from .scan.symlinks import SymlinkResolver  # This import is slow, and few runs get here.

    return any(SymlinkResolver(root, None).on_the_way_to(path, look_outside=True) for root in roots)


def passes_through(path: Path, roots: Sequence[Path]) -> bool:
    """As `leads_into`, and also for `ROOT/folder/../../x`, whose folder could become a symlink."""
    return any(leads_into(step, roots) for step in (path, *path.parents))


def remember_planted(root: Path, changes: Iterable[Change]) -> None:
    """Record each `.git` that these changes made in the workspace `root`. Raises OSError."""
    made = [
        root / change.path
        for change in changes
        if change.change == "created" and change.path.rpartition("/")[2] == ".git"
    ]
    if not made:
        return
    for record in state_folder(*_PLANTED).glob("[!.]*"):
        with suppress(FileNotFoundError):
            if not os.path.lexists(record.read_bytes()):
                record.unlink()
    for dotgit in made:
        write_atomically(_record_of(dotgit.parent), os.fsencode(dotgit))


def _record_of(top: Path) -> Path:
    return state_home().joinpath(*_PLANTED, folder_key(top))


def _none(
    cause: str, remedy: str = "Leave --repo out, or name a folder with --workspace."
) -> UsageError:
    return UsageError("no_repository", f"--repo has no repository to bring in: {cause}", remedy)
