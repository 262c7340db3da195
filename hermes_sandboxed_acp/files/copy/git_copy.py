"""Git in a copied workspace: each private directory is mirrored, and its work goes into the review.

    the user's .git + the review's git work --follow--> private directory --send--> the container
    the review <--keep-- the checks of files/git/ <---- private directory <--fetch--/

The private directories and their checks are those of a mounted workspace. The user's repository is
written only when the review is applied, so files and refs arrive together or wait together.
"""

import asyncio
import itertools
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path

from ...channel.host import Channel
from ...errors import SandboxError
from ...records import Change, Denial
from ...report import escaping
from ...report.reporter import Reporter
from ..changes.checkouts import dotgit_of
from ..changes.edits import CHUNK
from ..changes.git_work import GitWork
from ..changes.review_store import Review
from ..changes.rules import STAYING_FOLDERS
from ..git import reading
from ..git.private import PrivateRepositories
from ..git.private_checkout import Absent
from ..git.private_directory import Pending, Places, PrivateDirectory, Work
from ..location import owner_of
from . import mirror, transfer
from .content_store import ContentStore
from .mirror import Mirror
from .pending import GIT_WORK, PendingReview

_ATTEMPTS = 4

_REFUSED = "a part of it was refused"
_BUSY = "git was still running"
_ALIKE = "a file system may take two of its names for one"
_TOO_MANY = f"it has more than {mirror.MAX_NAMES:,} files"
_TOO_LARGE = f"at most {mirror.MAX_BYTES >> 30} GiB comes back from a git directory"


class CopiedRepositories:
    """The methods that are not `async` block."""

    def __init__(
        self,
        root: Path,
        private: PrivateRepositories,
        review: PendingReview,
        contents: ContentStore,
        reporter: Reporter,
        *,
        direct: bool,
    ) -> None:
        self._root, self._private, self._review = root, private, review
        self._contents, self._reporter, self._direct = contents, reporter, direct
        self._mirrors: dict[str, Mirror] = {}
        self._obsolete: set[str] = set()  # The container has these, and the user no longer does.
        self._refused: set[str] = set()  # These hold work that the checks turned down.
        self._missing = ""  # The review says that git work is missing, for this reason.
        self._denied: set[Denial] = set()
        self._flagged: list[Change] = []
        self._failure: SandboxError | None = None
        self._obstacle = ""  # Only that of the latest look counts, since a turn may remove it.

    # From the user's repositories into the container.

    def open(self) -> None:
        """Call this after a scan, for each new container."""
        self._private.open(
            owner_of(self._root), lambda path: Places(str(self._root / path), mirror.ALTERNATES)
        )
        self._mirrors, self._obsolete = {}, set()

    def finish_earlier_runs(self) -> bool:
        """Delivers the work of killed runs on a mount. True if the folder must be read again."""
        return bool(self._private.finish_earlier_runs())

    def follow(self, review: Review, unreadable: Collection[str], *, discarded: bool) -> None:
        """Works out what git inside should show: the user's state, with the review laid over it.

        Git must not take what the copy lacks for deleted, such as the `unreadable` files.
        """
        if self._private.is_out_of_date():
            shown = {*self._mirrors, *self._obsolete}
            self.open()
            self._obsolete = shown - {directory.path for directory in self._private.directories}
        # Once the review no longer says that work is missing, nothing holds deletions back for it.
        given_up = bool(self._missing) and GIT_WORK not in review.refused
        for directory in self._private.directories:
            is_stranded = discarded and directory.home.record.unfinished
            if is_stranded or (given_up and (directory.path in self._refused or not self._refused)):
                self._private.abandon(directory.path)
                self._mirrors.pop(directory.path, None)
        if given_up:
            self._missing, self._refused = "", set()
        for directory in self._private.directories:
            directory.absent = Absent(unreadable, STAYING_FOLDERS)
        self._private.follow_host(
            {
                dotgit_of(checkout): Pending(work.update, review.pack_files(checkout))
                for checkout, work in review.git.items()
            }
        )
        for directory in self._private.directories:
            if directory.is_filled and directory.path not in self._mirrors:
                path, folder = directory.path, directory.folder
                self._mirrors[path] = Mirror(self._root, path, folder, directory.history)

    @property
    def dotgits(self) -> list[str]:
        return list(self._mirrors)

    def histories(self) -> dict[str, dict[str, str]]:
        """The stamps that the files of each history had when they were put into the container."""
        return {path: one.history_stamps for path, one in self._mirrors.items()}

    def go_on_from(self, histories: Mapping[str, Mapping[str, str]]) -> None:
        for path, stamps in histories.items():
            self._mirrors[path].go_on_from(stamps)

    def bytes_due(self) -> int:
        """Most of what `items` will give."""
        return sum(one.history_bytes_due() for one in self._mirrors.values())

    def is_due(self) -> bool:
        return bool(self._obsolete) or any(one.is_due() for one in self._mirrors.values())

    def items(self) -> Iterator[transfer.Item]:
        due = (one.items() for one in self._mirrors.values() if one.is_due())
        return itertools.chain(map(transfer.Item, self._obsolete), *due)

    def delivered(self, stamps: Mapping[str, str]) -> None:
        self._obsolete = set()
        for one in self._mirrors.values():
            one.delivered(stamps)

    # From the container into the review.

    async def collect(self, channel: Channel) -> None:
        """Call this before the files are collected. Until they are, the review is incomplete."""
        if not self._mirrors:
            return
        try:
            obstacle = await self._fetch(channel)
        except OSError as error:
            obstacle = f"it could not be stored: {error.strerror}"
        await asyncio.to_thread(self._keep, obstacle)

    async def _fetch(self, channel: Channel) -> str:
        """Returns why the private directories are not what the container has, if they are not."""
        listing = partial(transfer.git_listings, channel, self._root, self._mirrors, mirror.SKIPPED)
        listed = await listing(mirror.MAX_NAMES)
        if await self._make_portable(channel, listed):
            listed = await listing(mirror.MAX_NAMES)
        for _ in range(_ATTEMPTS):
            if listed.keys() != self._mirrors.keys():
                return _TOO_MANY
            if alike := [name for names in listed.values() for name in mirror.alike(names)]:
                return f"{_ALIKE}: {self._review.name_for(escaping.line(min(alike)))}"
            due = await asyncio.to_thread(self._differing, listed)
            for one in due:
                await one.fetch(channel)
            earlier, listed = listed, await listing(mirror.MAX_NAMES) if due else listed
            if listed == earlier:
                for one in due:
                    await asyncio.to_thread(one.install)
                return ""
        return _BUSY

    async def _make_portable(
        self, channel: Channel, listed: Mapping[str, Mapping[str, str]]
    ) -> bool:
        """Has git inside store the same work in a form that can come back. True if it had to."""
        # `git repack -a` packs the whole history with the agent's work, which may then not fit.
        # These options are those of `git gc`, and keep even the objects that no ref reaches.
        if bulky := [p for p in listed if self._mirrors[p].has_new_large_pack(listed[p])]:
            await transfer.run_git(channel, self._root, bulky, "repack", "-A", "-d", "-l", "-q")
        # On a Mac, the files of the branches `Fix` and `fix` would be one. Packed refs are lines.
        if clashing := [path for path in listed if mirror.alike(listed[path])]:
            await transfer.run_git(channel, self._root, clashing, "pack-refs", "--all")
        return bool(bulky or clashing)

    def _differing(self, listed: Mapping[str, Mapping[str, str]]) -> list[Mirror]:
        due = [one for path, one in self._mirrors.items() if one.differs_from(listed[path])]
        for path, one in self._mirrors.items():
            for name in one.left_out:
                self._deny(f"{path}/{name}", _TOO_LARGE, "Keep such data out of git.")
        return due

    def _keep(self, obstacle: str) -> None:
        """The disk comes first. If it fails we have accepted nothing, and can look again."""
        works = [] if obstacle else self._private.take()
        refused = self._refused - {work.directory.path for work in works}
        refused |= {work.directory.path for work in works if work.taken.refused}
        self._obstacle = obstacle
        if obstacle:
            self._deny(".git", obstacle, "It is tried again after the next turn.")
        elif self._private.failure():
            obstacle = "it could not be checked"
        # A stash or a commit may be the last copy of a file that has left the folder.
        missing = obstacle or (_REFUSED if refused else "")

        new = {_checkout(work.directory): self._stored(work) for work in works if work.taken.update}
        if new or missing != self._missing:
            self._review.checkpoint_git(new, missing)
        self._missing, self._refused = missing, refused
        for work in works:
            # In direct mode a ref is reported when it has arrived, under the name that it got.
            self._private.accept(work, [] if self._direct else None)
            self._flagged += work.taken.changes
        self._failure = self._failure or self._private.failure()

    def _stored(self, work: Work) -> GitWork:
        taken, packs = work.taken, []
        if taken.pack:
            with taken.pack.open("rb") as file:
                packs.append(self._contents.add(iter(partial(file.read, CHUNK), b""))[0])
        flagged = {change.path: change.reason for change in taken.changes}
        return GitWork(taken.update, tuple(packs), flagged, tuple(taken.refs))

    def _deny(self, name: str, reason: str, remedy: str) -> None:
        denial = Denial("git", self._review.name_for(name), f"not copied back: {reason}", remedy)
        if denial not in self._denied:
            self._denied.add(denial)
            self._reporter.deny(denial)

    def tracked(self) -> set[str]:
        """The paths in the agent's indexes, relative to the workspace."""
        paths: set[str] = set()
        for one in self._private.directories:
            if one.is_filled:
                try:
                    state = reading.read_private(
                        self._root, one.repository, one.folder, one.history.folder
                    )
                except SandboxError:
                    state = one.home.base
                paths.update(one.prefix + path for path in state.index)
        return paths

    # What is reported.

    def take_flagged(self) -> list[Change]:
        """The files in new commits that the host may run."""
        flagged, self._flagged = self._flagged, []
        return flagged

    def take_failure(self) -> SandboxError | None:
        failure, self._failure = self._failure, None
        obstacle, self._obstacle = self._obstacle, ""
        if obstacle:
            message = f"The agent's git work did not come back: {obstacle}."
            return SandboxError("git_failed", message, "Nothing of yours was lost for it.")
        return failure


def _checkout(directory: PrivateDirectory) -> str:
    return directory.prefix.removesuffix("/")
