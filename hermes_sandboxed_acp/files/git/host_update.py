"""The only writer of the user's real git directory.

It takes an update that `intake.py` has checked, and makes it in this order: objects, branches and
tags, HEAD, the index, deletions, the stash. So no ref ever names a missing object, and nothing is
removed before all else has arrived. Each step is skipped if it is found done, so calling again
after a kill finishes the job.

`host_update_plan.py` decides what can be made, and `host_update_writer.py` has the steps.
"""

import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...errors import SandboxError
from ...policy.files.names import fold_letters
from ...records import RefChange
from .. import nofollow
from . import host_update_lock
from .host_update_plan import INDEX, LOCKED, Circumstances, Names, Plan
from .host_update_writer import Writer
from .index_edit import edited_index
from .launcher import GitFailed, IsolatedGit, git_over, lines
from .reading import git_on_refs, is_on, read_host, setting
from .repositories import Repository, read_text
from .update import HEAD, STASH, SYMBOLIC, GitState, GitUpdate, blobs_of

_SECONDS = 300
_ATTEMPTS = 3  # A ref can move between our look at it and git's.
_MOST_NOTICES = 10


@dataclass(frozen=True)
class Outcome:
    made: GitUpdate  # It includes what an earlier call, which was killed, had made.
    conflicts: Mapping[str, str] = field(default_factory=dict)  # by a ref's full name, or a path
    renamed: Mapping[str, str] = field(default_factory=dict)  # where the agent's ref went instead

    @property
    def notices(self) -> list[str]:
        """One line for each conflict. They have names in them that the agent chose."""
        said = [self._notice(name, why) for name, why in self.conflicts.items()]
        if (more := len(said) - _MOST_NOTICES) > 0:
            said[_MOST_NOTICES:] = [f"{more:,} more refs or staged files stay as you have them."]
        return said

    def as_made(self, changes: Iterable[RefChange]) -> list[RefChange]:
        """The report of the agent's refs, as they turned out on the host."""
        return [
            replace(change, ref=self.renamed[change.ref], change="created", before="")
            if change.ref in self.renamed
            else change
            for change in changes
            if change.ref in self.renamed or change.ref not in self.conflicts
        ]

    def _notice(self, name: str, why: str) -> str:
        other = self.renamed.get(name)
        instead = f" The agent's is now `{other.split('/', 2)[2]}`." if other else ""
        if name == HEAD:
            return f"HEAD and the index did not follow the agent's: {why}.{instead}"
        return f"{name} stays as you have it: {why}.{instead}"


def update_host(
    root: Path,
    repository: Repository,
    update: GitUpdate,
    packs: Sequence[Path] = (),
    *,
    strict: bool = False,
    dry: bool = False,
    label: str = "acp-sandbox",
    before_moving: Callable[[GitUpdate], None] | None = None,
) -> Outcome:
    """Makes as much of `update` as does not undo what the user has done since.

    With `strict`, one conflict means that nothing is made. With `dry`, nothing is written, and the
    outcome is what it would be. `before_moving` is told what is about to be made, and again if that
    changes. `label` goes in the reflogs. Raises SandboxError, after which a second call is safe.
    """
    if not update and not packs:
        return Outcome(update)
    try:
        with ExitStack() as stack:
            objects = stack.enter_context(git_over(root, repository, seconds=_SECONDS))
            for pack in packs:
                objects.run("index-pack", "--stdin", given=pack)
            writer = Writer(stack.enter_context(git_on_refs(root, repository)), repository, label)
            writer.refuse_links()
            job = _Job(root, repository, update, objects, writer)
            job.lock(stack, dry=dry)
            return job.run(strict=strict, dry=dry, before_moving=before_moving)
    except OSError as error:
        message = f"{repository.own} could not be updated: {error.strerror}."
        raise SandboxError("git_failed", message) from None


class _Job:
    def __init__(
        self,
        root: Path,
        repository: Repository,
        update: GitUpdate,
        objects: IsolatedGit,
        writer: Writer,
    ) -> None:
        self._root, self._repository, self._update = root, repository, update
        self._objects, self._writer = objects, writer
        self._has_the_index = False
        ignores_case = is_on(repository, "core.ignorecase")
        self._spelling: Callable[[str], str] = fold_letters if ignores_case else str

    def lock(self, stack: ExitStack, *, dry: bool) -> None:
        update, patience = self._update, host_update_lock.PATIENCE_SECONDS
        needs_index = bool(update.index or update.position[0] != update.position[1])

        def is_blocked() -> bool:
            index = needs_index and host_update_lock.is_locked_by_another(self._repository)
            return index or bool(self._locked_refs())

        deadline = time.monotonic() + patience
        while is_blocked() and time.monotonic() < deadline:
            time.sleep(0.02)
        if dry:
            self._has_the_index = not host_update_lock.is_locked_by_another(self._repository)
        else:
            left = deadline - time.monotonic() if needs_index else 0
            self._has_the_index = stack.enter_context(
                host_update_lock.index_lock(self._repository, left)
            )

    def run(
        self, *, strict: bool, dry: bool, before_moving: Callable[[GitUpdate], None] | None
    ) -> Outcome:
        attempts_left = _ATTEMPTS
        while True:
            host = read_host(self._root, self._repository, with_index=bool(self._update.index))
            facts = Circumstances(self._in_use(), self._missing(host), self._spelling)
            plan = Plan(host, self._update, facts)
            if strict and plan.conflicts:
                return Outcome(GitUpdate(), plan.conflicts)
            try:
                if not dry:
                    self._make(host, plan.made, before_moving)
                return Outcome(plan.made, plan.conflicts, plan.renamed)
            except GitFailed:
                if not (attempts_left := attempts_left - 1):
                    raise

    def _make(
        self, host: GitState, made: GitUpdate, before_moving: Callable[[GitUpdate], None] | None
    ) -> None:
        writer = self._writer
        refs = {
            name: pair for name, pair in made.refs.items() if host.refs.get(name, "") != pair[1]
        }
        head = refs.pop(HEAD, None)
        arriving = {name: pair for name, pair in refs.items() if pair[1]}
        going = {name: pair for name, pair in refs.items() if not pair[1]}
        new_names = Names(arriving, self._spelling)
        in_the_way = {name: going.pop(name) for name in list(going) if new_names.clash(name)}
        stash = made.stash[1] if made.stash[0] != made.stash[1] else host.stash
        index = self._new_index(host, made)

        writer.add_packs(self._objects.folder / "objects/pack")
        if before_moving and made:
            before_moving(made)
        try:
            # A branch that only moves has its old commit in its own reflog.
            lost = [old for name, (old, new) in refs.items() if not new or "/tags/" in name]
            dropped = {entry.commit for entry in host.stash} - {entry.commit for entry in stash}
            writer.keep(filter(None, (*lost, *dropped)))
            writer.move(in_the_way)
            writer.move(arriving)
            if head:
                writer.move_head(*head)
            if index:
                writer.replace_index(*index)
            if made.concludes:
                writer.end_operation()
            writer.move(going)
            if stash != host.stash:
                writer.set_stash(host.stash, stash)
        finally:
            writer.give_back(made.refs)

    def _new_index(self, host: GitState, made: GitUpdate) -> tuple[bytes, int] | None:
        entries = {
            path: new for path, (_, new) in made.index.items() if host.index.get(path, ()) != new
        }
        if not entries:
            return None
        return edited_index(self._root, self._repository, entries, skip=self._left_out(entries))

    def _left_out(self, paths: Iterable[str]) -> list[str]:
        """New paths that a sparse checkout has no file for. They would show as deleted."""
        if not is_on(self._repository, "core.sparsecheckout"):
            return []
        own = self._repository.own
        if back := read_text(own / "gitdir").rstrip("\r\n"):
            checkout = (own / back).parent
        else:
            checkout = own / (setting(self._repository, "core.worktree", exact=True) or "..")
        return [
            path
            for path in paths
            if not self._update.index[path][0] and not os.path.lexists(checkout / path)
        ]

    def _locked_refs(self) -> list[str]:
        update, own, common = self._update, self._repository.own, self._repository.common
        locks = {name: common / f"{name}.lock" for name in update.refs}
        if update.position[0] != update.position[1] or HEAD in locks:
            locks[HEAD] = own / "HEAD.lock"
        if update.stash[0] != update.stash[1]:
            locks[STASH] = common / f"{STASH}.lock"
        return [name for name, lock in locks.items() if nofollow.status(lock)]

    def _in_use(self) -> dict[str, str]:
        in_use = dict.fromkeys(self._locked_refs(), LOCKED)
        own, common = self._repository.own, self._repository.common
        if not self._has_the_index:
            in_use[INDEX] = f"{own}/index.lock is in the way"
        linked = [common / "worktrees" / name for name in nofollow.names_in(common / "worktrees")]
        is_bare = is_on(Repository(common, common), "core.bare")
        for folder in linked if is_bare else (common, *linked):
            for name in ("rebase-merge/head-name", "rebase-apply/head-name"):
                in_use[read_text(folder / name).strip()] = "you are rebasing it"
            if folder != own:
                branch = self._head_of(folder).removeprefix(SYMBOLIC)
                in_use[branch] = "it is checked out in another worktree"
        return in_use

    def _head_of(self, folder: Path) -> str:
        if not nofollow.is_folder(folder / "reftable"):
            return read_text(folder / HEAD).strip()
        with git_on_refs(self._root, Repository(folder, self._repository.common)) as git:
            return os.fsdecode(git.run("symbolic-ref", "--quiet", HEAD, ok=(0, 1))).strip()

    def _missing(self, host: GitState) -> Collection[str]:
        """The user may have deleted a branch that the agent built on, and run `git gc`."""
        update = self._update
        known = host.tips
        tips = {new for _, new in update.refs.values() if new and not new.startswith(SYMBOLIC)}
        tips = (tips | {entry.commit for entry in update.stash[1]}) - known
        blobs = {blob for _, staged in update.index.values() for blob in blobs_of(staged)}
        packs = nofollow.names_in(self._repository.common / "objects/pack")
        is_partial = any(name.endswith(".promisor") for name in packs)

        asked = lines(tips | known | (set() if is_partial else blobs))
        answers = self._objects.run("cat-file", "--batch-check=%(objectname)", given=asked)
        absent = {row.split()[0] for row in answers.decode().splitlines() if " " in row}

        def is_whole(object_ids: Iterable[str]) -> bool:
            given = lines([*object_ids, *(f"^{tip}" for tip in known - absent)])
            options = ("--missing=allow-any",) if is_partial else ()
            try:
                self._objects.run(
                    "rev-list", "--objects", "--quiet", *options, "--stdin", given=given
                )
            except GitFailed:
                return False
            return True

        if not tips or is_whole(tips):
            return absent
        return absent | {tip for tip in tips - absent if not is_whole([tip])}
