"""Tells the user's own versions of a hidden or protected file from those that an agent made.

Only the user's may be written to the host after a switch of branches (G4). A version is the user's
if their history has it at that very path. But what an agent commits is in that history from then
on, so each such version is noted in `git-versions/` in our state, and never counts.
"""

import fcntl
import hashlib
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ...state import folder_key, state_folder
from ..scan.scanner import WorkspaceScanner
from . import public_versions
from .history_source import Format, Objects
from .launcher import GitFailed, IsolatedGit, git_over, lines
from .private_directory import Work
from .repositories import Repository
from .update import SYMBOLIC, GitState, GitUpdate, Staged, blobs_of

_HEADER = "format 1"  # Each further line is the digest of one version.
_MAX_NOTED = 20_000  # With more than this, no version in that repository counts as the user's.
_MAX_LOOKUPS = 200  # at a time, since each may search the whole history
_MAX_LISTING = 256 << 20
_SECONDS = 300

Version = tuple[str, str]  # a path in the checkout, and a blob's id or "" for its deletion


def note_agents(scanner: WorkspaceScanner, work: Work) -> None:
    """Call this before the work goes anywhere. Raises GitFailed or OSError."""
    directory, old_tips = work.directory, _tips(work.base.refs.values())
    if not (new_tips := _tips(after for _, after in work.taken.update.refs.values())):
        return
    with git_over(scanner.root, directory.repository, seconds=_SECONDS) as git:
        if work.taken.pack:
            git.run("index-pack", "--stdin", given=work.taken.pack)
        # With `-c`, a merge shows only what it has from neither of its parents.
        options = ("--format=", "--raw", "-c", "--root", "-z", "--no-abbrev", "--no-renames")
        changed = set(_rows(_log(git, [*new_tips, *(f"^{tip}" for tip in old_tips)], *options)))
        guarded = {v for v in changed if scanner.protected_rule(directory.prefix + v[0])}
        _note(directory.repository, guarded - _in_history(git, old_tips, guarded))


def withhold_agents(scanner: WorkspaceScanner, work: Work) -> None:
    """Keeps the work from making a secret public. Call this before it goes anywhere.

    Raises GitFailed or OSError.
    """
    directory, update = work.directory, work.taken.update
    repository, history = directory.repository, directory.history
    staged = {(path, blob) for path, (_, after) in update.index.items() for blob in blobs_of(after)}
    versions = {version for version in staged if version[1] in history.omitted}
    old_tips = public_versions.branch_tips(work.base)
    # A tag counts too, since the user may check it out.
    new_tips = _tips([work.state.position.commit, *(new for _, new in update.refs.values())])
    if not (new_tips := sorted(set(new_tips).difference(old_tips))) and not versions:
        return
    with git_over(scanner.root, repository, seconds=_SECONDS) as git:
        if work.taken.pack:
            git.run("index-pack", "--stdin", given=work.taken.pack)
        objects = Objects(git, Format.of(repository), threading.Event())
        versions |= public_versions.versions_at(objects, new_tips, history.secret_paths)
        versions = {version for version in versions if version[1] in history.omitted}
        paths = {path for path, _ in versions}
        users = public_versions.first_tips(work.base, paths)
        versions -= public_versions.versions_at(objects, users, paths)
    public_versions.withhold(repository, {blob for _, blob in versions})


def users_own(
    root: Path,
    repository: Repository,
    base: GitState,
    update: GitUpdate,
    moves: Mapping[str, tuple[Staged, Staged]],
) -> dict[str, tuple[Staged, Staged]]:
    """Those of `moves` that lead to a version of the user's. The host must have `update` by now."""
    start, end = update.position
    wanted = {(path, after[0].object_id if after else "") for path, (_, after) in moves.items()}
    try:
        if (agents := _note(repository, set())) is None:
            return {}
        wanted = {version for version in wanted if _digest(version) not in agents}
        with git_over(root, repository) as git:
            users = {path for path, _ in _in_history(git, _tips(base.refs.values()), wanted)}
            # A deletion has to come with a commit that lacks the file, not from the index alone.
            gone = sorted(path for path, blob in wanted if not blob)[:_MAX_LOOKUPS]
            if gone and end.commit not in ("", start.commit):
                listed = git.run("ls-tree", "-z", "--name-only", end.commit, "--", *gone)
                users |= set(gone).difference(os.fsdecode(listed).split("\0"))
    except (GitFailed, OSError):
        return {}
    return {path: pair for path, pair in moves.items() if path in users}


def _in_history(git: IsolatedGit, tips: list[str], versions: set[Version]) -> set[Version]:
    search = ("-1", "--format=%H", "-s", "-m", "--full-history")
    return {
        (path, blob)
        for path, blob in sorted(versions)[:_MAX_LOOKUPS]
        if blob and tips and _log(git, tips, *search, f"--find-object={blob}", "--", path)
    }


def _rows(raw: bytes) -> Iterator[Version]:
    """Each row is `:MODES IDS STATUS` and a path. The last id is the new one."""
    fields = iter(os.fsdecode(raw).split("\0"))
    for about in fields:
        if about.lstrip("\n").startswith(":"):
            blob = about.split()[-2]
            yield next(fields), blob if blob.strip("0") else ""


def _log(git: IsolatedGit, revisions: list[str], *options: str) -> bytes:
    command = ("log", "--ignore-missing", "--stdin", *options)
    return git.run(*command, given=lines(revisions), limit=_MAX_LISTING)


def _tips(values: Iterable[str]) -> list[str]:
    return sorted({value for value in values if value and not value.startswith(SYMBOLIC)})


def _note(repository: Repository, versions: set[Version]) -> set[str] | None:
    """Adds to the repository's list and returns it, or None if it may be incomplete."""
    with (state_folder("git-versions") / folder_key(repository.common)).open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        header, *noted = file.read().splitlines() or [""]
        new = sorted(set(map(_digest, versions)).difference(noted))
        new = new[: max(0, _MAX_NOTED + 1 - len(noted))]
        file.write("".join(f"{line}\n" for line in (new if header else [_HEADER, *new])))
    is_whole = header in ("", _HEADER) and len(noted) + len(new) <= _MAX_NOTED
    return {*noted, *new} if is_whole else None


def _digest(version: Version) -> str:
    return hashlib.sha256(os.fsencode("\0".join(version))).hexdigest()[:32]
