"""Keeps new files that git ignores, such as a build's `dist/`, out of a review.

They are set aside before the review's limits are applied, so they can neither fail a turn nor push
out real work. What fits into limits of their own is then stored beside the review.

    a file that git ignores                          goes
    is new                                           aside
    was in the user's folder, or in the review       into the review
    is in the agent's index                          into the review
    is a file that left another path                 into the review, or the move would delete it
"""

import asyncio
import os
import stat
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Container, Mapping

from ...channel.host import Channel
from ...policy.secrets.redaction import Redactor
from ..changes.credentials import holds_credential
from ..changes.edits import MAX_PATH_BYTES, Edit, Entry, file_entry, parents
from ..changes.git_ignore import IGNORE_FILE, MAX_IGNORE_BYTES, ignored_among
from ..changes.rules import ChangeRules
from . import transfer
from .content_store import ContentStore
from .limits import Budget, is_too_large
from .transfer import Status

_MOST_IGNORE_FILES = 200  # No more of those that the agent changed are read.


class IgnoredOutput:
    """That of one container. `tracked` gives the paths in the agent's indexes."""

    def __init__(
        self,
        rules: ChangeRules,
        contents: ContentStore,
        redactor: Redactor,
        tracked: Callable[[], Awaitable[Container[str]]],
    ) -> None:
        self._rules, self._contents, self._redactor = rules, contents, redactor
        self._tracked = tracked
        self._aside: dict[str, Status] = {}
        self._ignored_folders: set[str] = set()
        self._unlisted = 0  # So many files were seen before their folders were passed over.
        self._fetched_for: dict[str, Status] = {}  # This was aside at the last `fetch`.
        self._entries: dict[str, Entry] = {}

    async def among(
        self,
        channel: Channel,
        tree: Mapping[str, Entry],
        pending: Mapping[str, Edit],
        changed: Mapping[str, Status],
        deleted: Collection[str],
    ) -> set[str]:
        """The paths of `changed` that are set aside. `tree` is what the copy held before."""
        self._aside = {}
        new = {
            f"{path}/" if status.is_folder else path: path
            for path, status in changed.items()
            if path not in tree and path not in pending
        }
        if not new:
            return set()
        matched = await self._matched(channel, tree, changed, deleted, new)
        aside = {new[name] for name in matched if not self._rules.fault(new[name])}
        if not aside:
            return set()
        self._ignored_folders = {new[name] for name in matched if name.endswith("/")}
        tracked = await self._tracked()
        aside = {path for path in aside if path not in tracked}
        files = {path: changed[path] for path in aside if not changed[path].is_folder}
        aside -= await self._moved_here(channel, tree, pending, changed, deleted, files)
        # A new folder goes with what it holds: `logs` is no change if all in it is `*.log`.
        aside |= {parent for path in aside for parent in parents(path) if f"{parent}/" in new}
        aside -= {parent for path in changed.keys() - aside for parent in parents(path)}
        self._aside = {path: changed[path] for path in aside}
        return aside

    def digests(self) -> list[str]:
        """The contents that a later `fetch` may give again."""
        return [entry.digest for entry in self._entries.values()]

    def pass_over(self) -> set[str]:
        """The ignored folders that the next listing should not enter, as it has no room for all."""
        self._unlisted = sum(not status.is_folder for status in self._aside.values())
        folders = self._ignored_folders & self._aside.keys()
        return {path for path in folders if path.rpartition("/")[0] not in folders}

    async def fetch(self, channel: Channel) -> tuple[dict[str, Entry], int] | None:
        """The files that can be kept, and how many cannot. None if they are as they were."""
        aside, earlier = self._aside, self._fetched_for
        seen, self._unlisted = self._unlisted, 0
        if aside == earlier and not seen:
            return None
        too_much = await asyncio.to_thread(Budget({}, {}, aside, set()).over_the_limit)
        files = {path: status for path, status in aside.items() if not status.is_folder}
        fitting = files.keys() - {path for paths in too_much.values() for path in paths}
        entries = {
            p: e for p, e in self._entries.items() if p in fitting and aside[p] == earlier[p]
        }
        sizes = {path: files[path].size for path in fitting - entries.keys()}

        async def take(path: str, chunks: AsyncIterator[bytes]) -> None:
            if (content := await _whole(chunks)) is not None:
                entries.update(await asyncio.to_thread(self._stored, path, files[path], content))

        if sizes := {path: size for path, size in sizes.items() if not is_too_large(size)}:
            await transfer.get(channel, self._rules.root, sizes, take)
        self._entries, self._fetched_for = entries, aside
        return dict(entries), max(seen, len(files)) - len(entries)

    def _stored(self, path: str, status: Status, content: bytes) -> dict[str, Entry]:
        is_link = stat.S_ISLNK(status.mode)
        if is_link and not (0 < len(content) < MAX_PATH_BYTES and b"\0" not in content):
            return {}
        if holds_credential(self._redactor, [os.fsencode(path), content]):
            return {}
        digest, size = self._contents.add([content])
        entry = Entry("link", 0, digest, size) if is_link else file_entry(status.mode, digest, size)
        return {path: entry}

    async def _matched(
        self,
        channel: Channel,
        tree: Mapping[str, Entry],
        changed: Mapping[str, Status],
        deleted: Collection[str],
        names: Collection[str],
    ) -> set[str]:
        """The ignore files count as the agent left them, since that is what its git would add."""
        edited = sorted(
            (path.count("/"), path, status.size)
            for path, status in changed.items()
            if path.rpartition("/")[2] == IGNORE_FILE and stat.S_ISREG(status.mode)
        )
        sizes = {p: size for _, p, size in edited[:_MOST_IGNORE_FILES] if size <= MAX_IGNORE_BYTES}
        fetched: dict[str, bytes | None] = {}

        async def take(path: str, chunks: AsyncIterator[bytes]) -> None:
            fetched[path] = await _whole(chunks)

        def read(path: str) -> bytes | None:
            if path in changed or path in deleted:
                return fetched.get(path)
            entry = tree.get(path)
            is_usable = entry and entry.kind == "file" and entry.size <= MAX_IGNORE_BYTES
            return self._contents.read(entry.digest) if entry and is_usable else None

        if sizes:
            await transfer.get(channel, self._rules.root, sizes, take)
        return await asyncio.to_thread(ignored_among, self._rules.scanner, names, read)

    async def _moved_here(
        self,
        channel: Channel,
        tree: Mapping[str, Entry],
        pending: Mapping[str, Edit],
        changed: Mapping[str, Status],
        deleted: Collection[str],
        files: Mapping[str, Status],
    ) -> set[str]:
        """Those of `files` that hold a content which has left its path, in this turn or earlier."""
        touched = {path for path in (*changed, *deleted) if path in tree}
        leaving = [(path, tree[path]) for path in touched]
        leaving += [(path, edit.before) for path, edit in pending.items() if edit.before]
        leaving = [(path, entry) for path, entry in leaving if entry.kind != "folder"]
        sizes = {entry.size for _, entry in leaving if entry.size}
        digests: dict[str, str] = {}
        if any(status.size in sizes for status in files.values()):
            alike = {path: status.size for path, status in changed.items() if status.size in sizes}
            digests = await transfer.digests(channel, self._rules.root, alike)
        safe = {digest for path, digest in digests.items() if path not in files}
        safe.update(e.after.digest for p, e in pending.items() if e.after and p not in touched)
        lost = {entry.digest for _, entry in leaving} - safe
        moved = {path for path in files if digests.get(path) in lost}

        # A file that was moved and then edited, or an empty one, is known only by its name.
        lost -= {digests[path] for path in moved}
        gone = Counter(_name(p) for p, entry in leaving if p in deleted and entry.digest in lost)
        found = Counter(map(_name, files.keys() - moved))
        return moved | {path for path in files if 0 < found[_name(path)] <= gone[_name(path)]}


def _name(path: str) -> str:
    return path.rpartition("/")[2]


async def _whole(chunks: AsyncIterator[bytes]) -> bytes | None:
    try:
        return b"".join([chunk async for chunk in chunks])
    except transfer.Vanished:
        return None
