"""Reads a repository's refs, stash and index, be it the user's or the agent's private one.

Either may hold what an agent wrote, so both are read as data, with bounds and without following a
link. Git is started only for a reftable or a sparse index, and then under a config of ours.
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ...errors import SandboxError
from ...policy.files import git_config
from .. import nofollow
from ..walk import MAX_ENTRIES, entry_of
from . import index_file, ref_files
from .repositories import Repository, read_text
from .update import HEAD, STASH, SYMBOLIC, GitState, Index, IndexEntry, Staged, Stash

if TYPE_CHECKING:  # It is imported late, because most starts never need git.
    from .launcher import IsolatedGit

OpenGit = Callable[[], AbstractContextManager["IsolatedGit"]]

# The file by which git knows of each operation. The first that is there counts.
_UNFINISHED = {
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "rebase-merge": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
    "BISECT_START": "bisect",
}
_OWN_FILES = (HEAD, "index", "reftable/tables.list", "info/sparse-checkout", *_UNFINISHED)
_COMMON_FILES = (
    *("packed-refs", f"logs/{STASH}", "reftable/tables.list", "shallow", "config"),
    *("hooks", "info/grafts", "objects/info/alternates", "objects/info/http-alternates"),
)


class Unreadable(SandboxError):
    def __init__(self, reason: str) -> None:
        super().__init__("git_unreadable", f"The git directory cannot be read: {reason}.")
        self.reason = reason


def signature(repository: Repository) -> str:
    """It changes when a ref, the stash, the index, the config or the set of hooks does.

    Take it before reading. For a private directory, give `Repository(folder, folder)`.
    """
    files = [repository.own / name for name in _OWN_FILES]
    files += [repository.common / name for name in _COMMON_FILES]
    seen: list[object] = [found and entry_of(found) for found in map(nofollow.status, files)]
    with suppress(ref_files.BadRefs):
        seen += sorted(ref_files.listing(repository.common / "refs").items())
    return hashlib.sha256(ascii(seen).encode()).hexdigest()


def read_host(root: Path, repository: Repository, *, with_index: bool = True) -> GitState:
    """The user's repository. A ref that git would ignore as broken is left out.

    A symbolic ref, such as `refs/remotes/origin/HEAD`, has a value like HEAD's.
    Raises Unreadable, or GitFailed.
    """

    def open_git() -> AbstractContextManager["IsolatedGit"]:
        from .launcher import git_over

        return git_over(root, repository)

    if uses_reftable(repository):
        refs, stash, unfinished = _read_reftable(root, repository)
    else:
        refs, stash = read_ref_files(repository, hash_name(repository))
        unfinished = ""
    refs = {name: value for name, value in refs.items() if ref_files.is_shared(name, value)}
    index = read_index(repository.own, hash_name(repository), open_git) if with_index else None
    return GitState(refs, stash, index or {}, unfinished_in(repository.own) or unfinished)


def read_private(root: Path, repository: Repository, folder: Path, history: Path) -> GitState:
    """The private directory `folder` of the user's `repository`. `history` is its alternate.

    Nothing in the result has been checked, and a ref may be `ref_files.BROKEN`.
    Raises Unreadable, or GitFailed.
    """

    def open_git() -> AbstractContextManager["IsolatedGit"]:
        from .borrowed_objects import git_on_agents_objects

        return git_on_agents_objects(root, repository, folder, history)

    refs, stash = read_ref_files(Repository(folder, folder), hash_name(repository))
    index = read_index(folder, hash_name(repository), open_git)
    return GitState(refs, stash, index or {}, unfinished_in(folder))


def setting(repository: Repository, name: str, *, exact: bool = False) -> str:
    """A key's last value in the repository's own config files, in lower case unless `exact`."""
    files = (repository.common / "config", repository.own / "config.worktree")
    settings = git_config.parse("\n".join(map(read_text, files)))
    value = ["", *(found.value for found in settings if found.name == name)][-1]
    return value if exact else value.lower()


def is_on(repository: Repository, name: str) -> bool:
    return setting(repository, name) in ("true", "yes", "on", "1")


def hash_name(repository: Repository) -> str:
    return "sha256" if setting(repository, "extensions.objectformat") == "sha256" else "sha1"


def uses_reftable(repository: Repository) -> bool:
    return setting(repository, "extensions.refstorage") == "reftable"


def unfinished_in(folder: Path) -> str:
    return next((kind for name, kind in _UNFINISHED.items() if nofollow.status(folder / name)), "")


def read_ref_files(repository: Repository, hash_name: str) -> tuple[dict[str, str], Stash]:
    length = 64 if hash_name == "sha256" else 40
    try:
        refs = ref_files.read_refs(repository.own, repository.common, length)
    except ref_files.BadRefs as error:
        raise Unreadable(str(error)) from None
    if refs.get(HEAD, ref_files.BROKEN) == ref_files.BROKEN:
        raise Unreadable("its HEAD is missing or damaged")
    top = refs.pop(STASH, "")
    if (top and len(top) != length) or top.startswith(SYMBOLIC):
        return refs | {STASH: ref_files.BROKEN}, ()
    return refs, ref_files.read_stash(repository.common, top, length)


def read_index(folder: Path, hash_name: str, open_git: OpenGit) -> Index | None:
    """None if the git directory has no index. The folders of a sparse one are expanded."""
    try:
        contents = index_file.read_contents(folder, hash_name)
    except index_file.BadIndex as error:
        raise Unreadable(f"its index is of no use, as {error}") from None
    if contents is None:
        return None
    index = contents.entries.copy()
    if contents.sparse_folders:
        with open_git() as git:
            index.update(_files_of(git, contents.sparse_folders))
    return index


def _files_of(git: "IsolatedGit", trees: dict[str, str]) -> dict[str, Staged]:
    """The index entries of some trees, each given by its path with a slash at the end."""
    from .trees import differences

    found = differences(git, {path: ("", tree) for path, tree in trees.items()}, MAX_ENTRIES)
    return {
        folder + change.path: (IndexEntry(*change.after),)
        for folder, change in found
        if change.after and not change.is_folder
    }


@contextmanager
def git_on_refs(root: Path, repository: Repository) -> Iterator["IsolatedGit"]:
    """Git on the user's real refs, under a config of ours and with no hooks.

    Git takes its config, hooks and objects from GIT_COMMON_DIR, which is a throwaway. It finds the
    refs without that variable, through GIT_DIR and the file `commondir` in it.
    """
    from .launcher import IsolatedGit, git_over, plain_config

    named = repository.own / read_text(repository.own / "commondir").rstrip("\r\n")
    is_link = nofollow.link_target(repository.own / "commondir") is not None
    if is_link or os.path.realpath(named) != str(repository.common):
        raise Unreadable("its file `commondir` names another repository")
    with git_over(root, repository) as scratch:
        keys = ("extensions.objectformat", "extensions.refstorage", "core.sharedrepository")
        (scratch.folder / "config").write_text(plain_config(repository, *keys))
        env = {"GIT_DIR": str(repository.own), "GIT_COMMON_DIR": str(scratch.folder)}
        yield IsolatedGit(root, scratch.folder, work_tree=scratch.folder / "tree", env=env)


def _read_reftable(root: Path, repository: Repository) -> tuple[dict[str, str], Stash, str]:
    from .launcher import GitFailed

    if not all(nofollow.is_folder(f / "reftable") for f in (repository.own, repository.common)):
        raise Unreadable("its folder `reftable` is missing, or is a link")
    with git_on_refs(root, repository) as git:
        try:
            form = "--format=%(refname) %(objectname) %(symref)"
            listed = os.fsdecode(git.run("for-each-ref", "--include-root-refs", form))
        except GitFailed as error:
            said = error.said.partition("\n")[0]
            raise Unreadable(f"it is a reftable, which needs git 2.45 or later ({said})") from None
        rows = [row.split(" ") for row in listed.split("\n")[:-1]]
        found = {name: SYMBOLIC + target if target else value for name, value, target in rows}
        refs = {name: value for name, value in found.items() if name.startswith("refs/")}
        refs[HEAD] = found.get(HEAD) or SYMBOLIC + os.fsdecode(git.run("symbolic-ref", HEAD))[:-1]
        log = git.run("log", "-g", "--format=%H %gs", STASH, "--") if refs.pop(STASH, "") else b""
    entries = (row.partition(" ") for row in os.fsdecode(log).split("\n")[:-1])
    stash = tuple(ref_files.stash_entry(commit, message) for commit, _, message in entries)
    return refs, stash, next((kind for name, kind in _UNFINISHED.items() if name in found), "")
