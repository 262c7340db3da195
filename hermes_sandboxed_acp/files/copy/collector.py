"""Finds what changed in the container's copy, and decides what of it may come back.

Each change ends up in exactly one of three places: among the edits, among the refusals, or with the
output that git ignores. A change that was dropped in silence could be the other half of a deletion.
"""

import asyncio
import os
import stat
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping

from ...channel.host import Channel
from ...policy.files.paths import DEPENDENCY_NAMES, within
from ...policy.secrets.redaction import Redactor
from .. import substitutes
from ..changes.credentials import adds_credential
from ..changes.edits import (
    FOLDER,
    HOLDS_CREDENTIAL,
    MAX_PATH_BYTES,
    MAX_PATHS,
    TOO_LARGE,
    TOO_MUCH,
    Edit,
    Entry,
    digest_of,
    file_entry,
    path_fault,
)
from ..changes.rules import STAYING_FOLDERS, ChangeRules
from . import transfer
from .container_copy import CopyState, Refused
from .content_store import ContentStore
from .ignored import IgnoredOutput
from .limits import Budget, is_too_large
from .transfer import Status

TOO_DEEP = "it is nested too deeply"
PROTECTED = "it is protected"
VANISHED = "it went away while it was being read"
MOVED_OUT_OF_REACH = "files were moved into it, and it stays in the container"

_UNLISTED = "(further new paths)"
_TOO_MANY = f"the copy has more than {MAX_PATHS:,} paths"

_CHECKPOINT_SECONDS = 0.5
_KINDS = (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)  # Sockets and pipes are of no use outside.


class ChangeCollector:
    """One look at the copy. A refused path keeps its old stamp, so the next look sees it again.

    `checkpoint` is given the edits so far, now and then while contents arrive. With `ignored`, the
    new files that git ignores go there. With `suspects`, no other folder can have changed.
    """

    def __init__(
        self,
        rules: ChangeRules,
        contents: ContentStore,
        redactor: Redactor,
        known: CopyState,
        checkpoint: Callable[[Mapping[str, Edit]], None],
        *,
        keep_protected: bool,
        ignored: IgnoredOutput | None = None,
        suspects: Collection[str] | None = None,
    ) -> None:
        self._suspects = suspects
        self.differing_folders: Collection[str] = ()
        self._rules, self._contents, self._redactor = rules, contents, redactor
        self._known = known._replace(tree=known.tree.copy())  # A checkpoint changes the original.
        self._checkpoint, self._keep_protected = checkpoint, keep_protected
        self._ignored, self._next_checkpoint = ignored, 0.0
        self._listed: dict[str, str] = {}
        self._changed: dict[str, Status] = {}
        self._deleted: set[str] = set()
        self.staying: set[str] = set()
        self._substituted = substitutes.sources(rules.scanner)
        self._unfetched = 0

        self.stamps, self.clock = known.stamps.copy(), known.clock
        self.edits: dict[str, Edit] = {}
        self.refused: dict[str, Refused] = {}
        self.refused_files: dict[str, Status] = {}  # This includes the files of a refused group.

    @property
    def new_repositories(self) -> set[str]:
        """Each `.git` that the agent made. Like the others, it stays in the container."""
        found = (path for path in self.staying if path.rpartition("/")[2] == ".git")
        return {path for path in found if not os.path.lexists(f"{self._rules.root}/{path}")}

    async def collect(self, channel: Channel, pending: Mapping[str, Edit]) -> None:
        root = self._rules.root
        left_out = await self._list(channel, pending, ())
        # Ignored output must not take the room of other paths, so its folders are passed over.
        if left_out and self._ignored and (bulk := self._ignored.pass_over()):
            left_out = await self._list(channel, pending, bulk)
        if left_out:
            self.refused[_UNLISTED] = Refused(_TOO_MANY, str(left_out), True)
        if not (self._changed or self._deleted):
            return

        budget = await asyncio.to_thread(
            Budget, self._known.tree, pending, self._changed, self._deleted
        )
        if sizes := budget.possible_moves():
            claimed = await transfer.digests(channel, root, sizes)
            digests = {
                path: claimed[path] for path in sizes if claimed.get(path, "") in self._contents
            }
            await asyncio.to_thread(budget.find_moves, digests)
        arriving = {*budget.moves.values(), *(e.after.digest for e in pending.values() if e.after)}

        if wanted := await asyncio.to_thread(self._admit, budget, arriving):
            self._unfetched = len(wanted)
            await transfer.get(channel, root, wanted, self._receive)
        # Deletions come last, so no checkpoint has one whose other half is still to be fetched.
        await asyncio.to_thread(self._take_deletions, arriving)
        await self._find_moves_out_of_reach(channel)

    async def _list(
        self, channel: Channel, pending: Mapping[str, Edit], passed_over: Collection[str]
    ) -> int:
        """Returns how many paths the listing had no room for."""
        tree, stamps, _ = self._known
        by_path = (f"/{path}" for path in (*passed_over, *self._rules.build_folders))
        staying = [*STAYING_FOLDERS, *by_path]
        listing = await transfer.listing(
            channel, self._rules.root, tree, stamps, staying, only=self._suspects
        )
        self.clock, self._listed = listing.clock, listing.stamps
        self._changed, self.staying, self.differing_folders = {}, set(), listing.folders
        await asyncio.to_thread(self._compare, listing)
        if self._suspects is not None and self._may_be_half_of_a_move(listing):
            self._suspects = None
            return await self._list(channel, pending, passed_over)
        if self._ignored:
            aside = await self._ignored.among(channel, tree, pending, self._changed, self._deleted)
            self._changed = {p: status for p, status in self._changed.items() if p not in aside}
        return listing.left_out

    def _may_be_half_of_a_move(self, listing: transfer.Listing) -> bool:
        """The other half would lie in a folder that was no suspect when the look began."""
        folders = (path for path, status in self._changed.items() if status.is_folder)
        return bool(self._deleted) or any(path not in listing.folders for path in folders)

    def _compare(self, listing: transfer.Listing) -> None:
        """Sorts the listing into what is changed, what is deleted and what stays inside."""
        for path, stamp in self._listed.items():
            if not stamp:
                self.staying.add(path)
            elif stamp != self.stamps.get(path) or stamp.endswith("?"):
                status = Status.of(stamp)
                if len(path) <= MAX_PATH_BYTES and self._rules.stays(path, status.is_folder):
                    self.staying.add(path)
                elif stat.S_IFMT(status.mode) in _KINDS:
                    self._sort_change(path, status)
        self._deleted = transfer.missing(self._known.tree, listing)

    def _sort_change(self, path: str, status: Status) -> None:
        if fault := path_fault(path):
            self._refuse(path, fault)
        elif status.is_folder and transfer.is_too_deep(path):
            self._refuse(path, TOO_DEEP)
        else:
            self._changed[path] = status

    def _admit(self, budget: Budget, arriving: set[str]) -> dict[str, int]:
        """Settles all that needs no transfer, and returns the sizes of the files to fetch."""
        left_out = set()
        for group, paths in budget.over_the_limit().items():
            self._refuse(group, TOO_MUCH, paths)
            left_out.update(paths)
        wanted = {}
        for path, status in self._changed.items():
            if path in left_out or not self._permitted(path, arriving):
                continue
            if status.is_folder:
                self._accept(path, FOLDER)
            elif path in budget.moves:
                self._accept_content(path, budget.moves[path], status.size)
            elif is_too_large(status.size):
                self._refuse(path, TOO_LARGE)
            else:
                wanted[path] = status.size
        return wanted

    def _permitted(self, path: str, arriving: set[str]) -> bool:
        """A file over the size limit may be replaced or deleted only if it was moved."""
        before = self._known.tree.get(path)
        # Only its content tells whether a substitute has changed, so `_accept` judges that.
        fault = "" if self._is_substitute(path) else self._rules.fault(path)
        if not fault and before and is_too_large(before.size) and before.digest not in arriving:
            fault = TOO_LARGE
        if fault:
            self._refuse(path, fault)
        return not fault

    def _is_substitute(self, path: str) -> bool:
        return path in self._known.tree and path in self._substituted

    async def _receive(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        self._unfetched -= 1
        try:
            content = [chunk async for chunk in chunks]
        except transfer.Vanished:
            self._refuse(path, VANISHED)
        else:
            await asyncio.to_thread(self._take, path, content)

    def _take(self, path: str, content: list[bytes]) -> None:
        self._accept_content(path, *self._contents.add(content))
        if self._unfetched and self.edits and time.monotonic() >= self._next_checkpoint:
            self._checkpoint(self.edits)
            self._next_checkpoint = time.monotonic() + _CHECKPOINT_SECONDS

    def _accept_content(self, path: str, digest: str, size: int) -> None:
        mode = self._changed[path].mode
        if not stat.S_ISLNK(mode):
            self._accept(path, file_entry(mode, digest, size))
        elif 0 < size < MAX_PATH_BYTES and b"\0" not in self._contents.read(digest):
            self._accept(path, Entry("link", 0, digest, size))
        else:
            self._refuse(path, "it is a symlink with an unusable target")

    def _take_deletions(self, arriving: set[str]) -> None:
        for path in self._deleted:
            if self._permitted(path, arriving):
                self._accept(path, None)

    def _accept(self, path: str, after: Entry | None) -> None:
        """Makes the last checks, which apply only if the path has really changed."""
        edit = Edit(self._known.tree.get(path), after)
        if edit.before != after:
            if self._is_substitute(path):
                return self._refuse(path, self._rules.fault(path))
            if adds_credential(self._redactor, path, edit, self._contents.chunks):
                return self._refuse(path, HOLDS_CREDENTIAL)
            if self._keep_protected and self._rules.is_protected(path):
                only_mode = edit.before and after and edit.before.digest == after.digest
                if only_mode:
                    self.refused[path] = Refused(PROTECTED, self._listed[path].rstrip("?"), False)
                    return None
                return self._refuse(path, PROTECTED)
            self.edits[path] = edit
        if after:
            self.stamps[path] = self._listed[path]
        else:
            self.stamps.pop(path, None)

    async def _find_moves_out_of_reach(self, channel: Channel) -> None:
        """`mv data node_modules/` looks like a deletion, so we look for the files in such folders.

        Those folders change all the time, so only two things count: the very same inode, or a new
        copy of a file that was deleted. The second does not count where packages are installed,
        since `pip install .` copies every source file there.
        """
        arrived = {edit.after.digest for edit in self.edits.values() if edit.after}
        sizes, identities, deleted = set(), set(), set()
        for path, edit in self.edits.items():
            before, stamp = edit.before, self._known.stamps.get(path)
            if before and before.kind == "file" and before.size and before.digest not in arrived:
                sizes.add(before.size)
                if stamp:
                    identities.add(Status.of(stamp).identity)
                if edit.change == "deleted":
                    deleted.add(before.digest)
        if not (sizes and self.staying):
            return
        staying = self.staying
        outermost = {path for path in staying if within(path.rpartition("/")[0], staying) is None}
        root, since = self._rules.root, self._known.clock
        for found in await transfer.search(channel, root, outermost, sizes, since):
            copied = found.digest in deleted and not self._holds_packages(found.folder)
            if copied or found.status.identity in identities:
                self.refused[found.folder] = Refused(MOVED_OUT_OF_REACH, str(self.clock), True)

    def _holds_packages(self, folder: str) -> bool:
        name = folder.rpartition("/")[2]
        # The only folders that the listing skips without knowing their names are environments.
        is_environment = not self._listed[folder] and name not in (*STAYING_FOLDERS, ".git")
        return name in DEPENDENCY_NAMES or (
            is_environment and folder not in self._rules.build_folders
        )

    def _refuse(self, path: str, reason: str, members: list[str] | None = None) -> None:
        """Refuses one path, or with `members` a whole group under the name of its folder."""
        stamps = {member: self._listed.get(member, "").rstrip("?") for member in members or [path]}
        has_content = False
        for member, stamp in stamps.items():
            if not stamp:
                continue
            status = Status.of(stamp)
            if stat.S_ISREG(status.mode):
                self.refused_files[member] = status
            # The size of a folder that is too deep is the number of files in it. A `.GIT` is not
            # entered, so we must take it to hold something. A group's names are work in themselves.
            has_content |= bool(status.size or path_fault(member) or members)
        stamp = digest_of(ascii(sorted(stamps.items())).encode()) if members else stamps[path]
        self.refused[path] = Refused(reason, stamp, has_content)
