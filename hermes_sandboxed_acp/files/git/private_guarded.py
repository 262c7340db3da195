"""Updates the user's hidden and protected files after the agent has switched branches.

The agent's git moves such a file in the index only, so the host would show it as changed. We write
the file in its stead, which must not become a way around its protection (G4). So the file has to be
clean, and the new version has to be one that the user's own history has at that very path.

A version that an agent once committed is in that history from then on, but it is still not the
user's. So each is noted in `git-versions/` in our state, and never written.
"""

import fcntl
import hashlib
import json
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ...records import Change
from ...state import folder_key, state_folder
from .. import nofollow
from ..changes.edits import MAX_FILE_BYTES
from ..changes.host_files import located, status_of
from ..location import owner_of
from ..scan.scanner import WorkspaceScanner
from .launcher import GitFailed, IsolatedGit, git_over, lines
from .private_files import PrivateFiles
from .reading import hash_name
from .repositories import Repository, locate
from .update import SYMBOLIC, GitState, GitUpdate, Staged

FORMAT = 1

_MAX_NOTED = 20_000  # With more versions than this noted, no file of the repository is written.
_MAX_LOOKUPS = 200  # in one turn; each may search the whole history
_MAX_LISTING = 256 << 20

Version = tuple[str, str]  # a path in the checkout, and a blob's id or "" for its deletion
Moves = Mapping[str, tuple[Staged, Staged]]


def permitted(
    scanner: WorkspaceScanner,
    repository: Repository,
    prefix: str,
    base: GitState,
    update: GitUpdate,
    moves: Moves,
) -> Moves:
    """Those of `moves` that lead to a version of the user's. Call it for each update, once the
    host has its objects, so that the agent's versions are noted."""

    def is_guarded(path: str) -> bool:
        return bool(scanner.protected_rule(prefix + path) or scanner.hidden_rule(prefix + path))

    old_tips, (start, end) = _tips(base.refs.values()), update.position
    with git_over(scanner.root, repository) as git:
        lookups = iter(range(_MAX_LOOKUPS))

        def user_had(path: str, blob: str) -> bool:
            if not blob or next(lookups, None) is None:
                return False
            search = ("-1", "--format=%H", "-s", "-m", "--full-history", f"--find-object={blob}")
            return bool(old_tips and _log(git, old_tips, *search, "--", path))

        new_tips = _tips(after for _, after in update.refs.values())
        committed = _versions_in(git, new_tips, old_tips, is_guarded)
        agents = _note(repository, {version for version in committed if not user_had(*version)})

        def is_users(path: str, staged: Staged) -> bool:
            blob = staged[0].object_id if staged else ""
            if len(agents) > _MAX_NOTED or _key((path, blob)) in agents:
                return False
            if blob:
                return user_had(path, blob)
            has_moved = end.commit and end.commit != start.commit
            return bool(has_moved) and not git.run("ls-tree", end.commit, "--", path)

        return {path: pair for path, pair in moves.items() if is_users(path, pair[1])}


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
            with suppress(OSError, GitFailed):
                if _holds(root, path, before, algorithm):
                    _write(git, root, path, before, after)
                elif not _holds(root, path, after, algorithm):  # A killed run may have written it.
                    continue
                kind: Literal["created", "modified", "deleted"] = (
                    "deleted" if not after else "modified" if before else "created"
                )
                rule = scanner.protected_rule(path)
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


def _versions_in(
    git: IsolatedGit, tips: list[str], known: list[str], is_wanted: Callable[[str], bool]
) -> set[Version]:
    """What the commits that only `tips` reach have changed. A merge adds only what is its own."""
    if not tips:
        return set()
    revisions = [*tips, *(f"^{tip}" for tip in known)]
    options = ("--format=", "--raw", "-c", "--root", "-z", "--no-abbrev", "--no-renames")
    return {
        version for version in set(_rows(_log(git, revisions, *options))) if is_wanted(version[0])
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


def _note(repository: Repository, versions: set[Version]) -> set[str]:
    """Adds to the versions that agents have committed in this repository, and returns them all."""
    header = json.dumps({"format": FORMAT})
    with (state_folder("git-versions") / folder_key(repository.common)).open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        first, *noted = file.read().splitlines() or [""]
        if first not in ("", header):
            raise OSError("another version wrote the list of an agent's commits")
        new = sorted({_key(version) for version in versions}.difference(noted))
        new = new[: max(0, _MAX_NOTED + 1 - len(noted))]
        file.write("".join(f"{line}\n" for line in (new if first else [header, *new])))
    return {*noted, *new}


def _key(version: Version) -> str:
    return hashlib.sha256(os.fsencode("\0".join(version))).hexdigest()[:32]
