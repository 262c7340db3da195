"""Moves one repository's refs, index and stash back or forth, through `update_host`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ..git.host_update import update_host
from ..git.launcher import GitFailed, lines
from ..git.private_guarded import match_index
from ..git.reading import hash_name, read_host
from ..git.repositories import locate
from ..git.update import SYMBOLIC, GitUpdate
from ..scan.scanner import WorkspaceScanner
from .held_by_git import HeldByGit, objects_in
from .record import Record
from .store import Store

_LABEL = "acp-sandbox undo"


class RefMove:
    """`conflicts` says why the update cannot be made. `scratch` is a folder for a pack."""

    def __init__(
        self,
        scanner: WorkspaceScanner,
        store: Store,
        record: Record,
        dotgit: str,
        update: GitUpdate,
        scratch: Path,
    ) -> None:
        self._scanner, self._dotgit, self._update = scanner, dotgit, update
        self._repository = locate(scanner.root, dotgit)
        self._packs: list[Path] = []
        self.conflicts = self._update_host(dry=True)
        if self.conflicts and self._repository:
            # The user's `git gc` may have removed commits that no ref reaches any more.
            with contextlib.suppress(GitFailed):
                self._packs = [self._pack_of_lost_objects(store, record, scratch)]
                self.conflicts = self._update_host(dry=True)

    def make(self) -> dict[str, str]:
        """Returns the conflicts that have arisen since the check. If any, nothing was moved."""
        return self._update_host(dry=False)

    def match_hidden_files(self) -> None:
        """A hidden file is in no record. If it is tracked, it follows the branch."""
        match_index(self._scanner, self._dotgit, self._update)

    def _update_host(self, *, dry: bool) -> dict[str, str]:
        if self._repository is None:
            return {self._dotgit: "it is no longer a repository"}
        root, packs = self._scanner.root, self._packs
        outcome = update_host(
            root, self._repository, self._update, packs, strict=True, dry=dry, label=_LABEL
        )
        prefix = self._dotgit.removesuffix(".git")
        return {
            f"{prefix}{name} (in git's index)" if name in self._update.index else prefix + name: why
            for name, why in outcome.conflicts.items()
        }

    def _pack_of_lost_objects(self, store: Store, record: Record, scratch: Path) -> Path:
        assert self._repository
        root, pack = self._scanner.root, scratch / f"{len(list(scratch.iterdir()))}.pack"
        with HeldByGit(root, store, record.packs).repository(hash_name(self._repository)) as git:
            for digest in record.agent_packs.get(self._dotgit, ()):
                git.run("index-pack", "--stdin", given=store.contents / digest)
            hosts = read_host(root, self._repository, with_index=False).refs.values()
            known = objects_in(git, (tip for tip in hosts if not tip.startswith(SYMBOLIC)))
            wanted = [*objects_in(git, _new_objects(self._update)), *(f"^{tip}" for tip in known)]
            # Our packs lack the hidden files, which the user's repository may well have.
            options = ("--revs", "--stdout", "--quiet", "--missing=allow-any")
            git.run("pack-objects", *options, given=lines(wanted), output=pack)
        return pack


def _new_objects(update: GitUpdate) -> Iterator[str]:
    yield from (new for _, new in update.refs.values() if new and not new.startswith(SYMBOLIC))
    yield from (entry.commit for entry in update.stash[1])
    yield from (entry.object_id for _, new in update.index.values() for entry in new)
