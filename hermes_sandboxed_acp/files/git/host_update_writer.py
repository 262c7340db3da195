"""The steps by which the user's git directory is changed. Each is whole or has not happened.

Refs are moved by git, with its locks and reflogs, but under a config of ours. Git runs in a session
of its own, so it ends its step and unlocks even if we are killed. Other files are renamed into
place. An earlier agent may have made this repository, so no write goes through a link.
"""

import os
import shutil
import stat
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from ...policy.files.paths import ancestors
from .. import nofollow
from ..walk import MODE
from . import ref_files
from .launcher import IsolatedGit, lines
from .reading import Unreadable, uses_reftable
from .repositories import Repository
from .update import HEAD, STASH, SYMBOLIC, Stash

# Its reflog keeps what was deleted from `git gc` for 30 days. Being outside `refs/`, it is neither
# listed nor pushed.
KEPT = "SANDBOX_REPLACED_HEAD"

_DRAFT = "tmp_acp_sandbox"
_REF_FOLDERS = ("refs", "logs", "reftable")
_OPERATION_FILES = ("MERGE_MSG", "MERGE_MODE", "MERGE_RR", "AUTO_MERGE", "MERGE_HEAD")
_OPERATION_REFS = ("CHERRY_PICK_HEAD", "REVERT_HEAD")
_IDENTITY = {"GIT_COMMITTER_NAME": "acp-sandbox", "GIT_COMMITTER_EMAIL": "acp-sandbox@localhost"}


class Writer:
    """`git` is from `git_on_refs`. `label` is the message in the reflogs."""

    def __init__(self, git: IsolatedGit, repository: Repository, label: str) -> None:
        self._git, self._repository, self._label = git, repository, label
        self._folders = dict.fromkeys((repository.own, repository.common))
        owner = repository.common.stat()
        self._owner = (owner.st_uid, owner.st_gid) if os.geteuid() == 0 and owner.st_uid else None

    def refuse_links(self) -> None:
        """Git would append its reflog to whatever `logs/HEAD` leads to, such as `~/.bashrc`."""
        for folder in self._folders:
            for name in (*_REF_FOLDERS, KEPT):
                if (found := nofollow.status(folder / name)) is None:
                    continue
                modes = [found.st_mode]
                if stat.S_ISDIR(found.st_mode):
                    try:
                        modes += [
                            entry[MODE] for entry in ref_files.listing(folder / name).values()
                        ]
                    except ref_files.BadRefs as error:
                        raise Unreadable(str(error)) from None
                if not all(stat.S_ISREG(mode) or stat.S_ISDIR(mode) for mode in modes):
                    raise Unreadable(f"there is a link or a special file in its `{name}`")

    def add_packs(self, source: Path) -> None:
        """Git uses a pack only once its index is there, so that comes second."""
        objects = self._repository.common / "objects"
        with nofollow.open_folder(objects) as folder, suppress(FileExistsError):
            os.mkdir("pack", dir_fd=folder)
        self._give_back(objects / "pack")
        for file in (*source.glob("*.pack"), *source.glob("*.idx")):
            with file.open("rb") as content:
                self._place(objects / "pack" / file.name, 0o444, _copier(content))

    def keep(self, object_ids: Iterable[str]) -> None:
        steps = [f"start\nupdate {KEPT} {object_id}\ncommit" for object_id in object_ids]
        if steps:
            self._update_ref("--create-reflog", "-m", self._label, "--stdin", given=lines(steps))

    def move(self, refs: Mapping[str, tuple[str, str]]) -> None:
        """All or none, and only if each still has its first value."""
        steps = [
            f"update {name} {after} {before}"
            if before and after
            else f"create {name} {after}"
            if after
            else f"delete {name} {before}"
            for name, (before, after) in refs.items()
        ]
        if steps:
            self._update_ref("-m", self._label, "--stdin", given=lines(steps))

    def move_head(self, before: str, after: str) -> None:
        """The index's lock keeps the user's git from switching meanwhile."""
        # `git switch -` looks for these very words.
        old, new = (side.removeprefix(f"{SYMBOLIC}refs/heads/") for side in (before, after))
        message = f"checkout: moving from {old} to {new}"
        if after.startswith(SYMBOLIC):
            target = after.removeprefix(SYMBOLIC)
            self._git.run("symbolic-ref", "-m", message, HEAD, target, env=_IDENTITY)
        else:
            self._update_ref("-m", message, HEAD, after)

    def replace_index(self, content: bytes, mtime: int) -> None:
        index = self._repository.own / "index"
        found = nofollow.status(index)
        mode = found.st_mode & 0o666 if found else 0o644
        self._place(index, mode, lambda file: file.write(content), mtime)

    def set_stash(self, present: Stash, wanted: Stash) -> None:
        """Pushes come before drops, so no entry that is to stay is ever absent."""
        has = [entry.commit for entry in reversed(present)]
        to_push, to_drop = list(reversed(wanted)), []
        for place, commit in enumerate(has):
            if to_push and to_push[0].commit == commit:
                del to_push[0]
            else:
                to_drop.append(place)
        for commit, message in to_push:
            if has[-1:] != [commit]:  # Git would take it for no change.
                reason = ("-m", message) if message else ()
                self._update_ref("--create-reflog", *reason, STASH, commit, has[-1] if has else "")
                has.append(commit)
        if has and not wanted:
            self._update_ref("-d", STASH, has[-1])
        elif to_drop:
            # The oldest go first, which leaves the numbers of the others as they are.
            entries = [f"{STASH}@{{{len(has) - 1 - place}}}" for place in to_drop]
            self._git.run("reflog", "delete", "--updateref", "--rewrite", *entries)

    def end_operation(self) -> None:
        """Removes the signs of a merge, cherry-pick or revert, as a commit or `--abort` does."""
        if uses_reftable(self._repository):
            self._update_ref("--stdin", given=lines(f"delete {name}" for name in _OPERATION_REFS))
        with nofollow.open_folder(self._repository.own) as folder:
            for name in (*_OPERATION_FILES, *_OPERATION_REFS):
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=folder)

    def give_back(self, refs: Iterable[str]) -> None:
        """What root's git wrote for these refs would stop the git of the repository's owner."""
        if self._owner is None:
            return
        names = {f"{log}{name}" for name in (*refs, HEAD, STASH, KEPT) for log in ("", "logs/")}
        names |= {folder for name in names for folder in ancestors(name)} | {"packed-refs"}
        for folder in self._folders:
            tables = [f"reftable/{name}" for name in nofollow.names_in(folder / "reftable")]
            for name in (*names, *tables):
                self._give_back(folder / name)

    def _give_back(self, path: Path) -> None:
        if self._owner is None or (found := nofollow.status(path)) is None:
            return
        # A second name could be that of a file of root's own.
        if found.st_uid == 0 and (stat.S_ISDIR(found.st_mode) or found.st_nlink == 1):
            with suppress(OSError), nofollow.open_folder(path.parent) as folder:
                os.chown(path.name, *self._owner, dir_fd=folder, follow_symlinks=False)

    def _update_ref(self, *args: str, given: bytes = b"") -> None:
        self._git.run("update-ref", "--no-deref", *args, given=given, env=_IDENTITY)

    def _place(
        self, path: Path, mode: int, write: Callable[[IO[bytes]], object], mtime: int | None = None
    ) -> None:
        with nofollow.open_folder(path.parent) as folder:
            with suppress(FileNotFoundError):
                os.unlink(_DRAFT, dir_fd=folder)
            descriptor = os.open(_DRAFT, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            try:
                with open(descriptor, "wb") as file:
                    write(file)
                    file.flush()
                    with suppress(PermissionError):  # Some shares have neither modes nor owners.
                        os.fchmod(descriptor, mode)
                        if self._owner:
                            os.fchown(descriptor, *self._owner)
                    if mtime is not None:
                        os.utime(descriptor, ns=(mtime, mtime))
                    os.fsync(descriptor)
                os.rename(_DRAFT, path.name, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(_DRAFT, dir_fd=folder)
                raise


def _copier(source: IO[bytes]) -> Callable[[IO[bytes]], None]:
    return lambda target: shutil.copyfileobj(source, target)
