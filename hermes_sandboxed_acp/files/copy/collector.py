"""Finds what changed in the container's copy, and decides what of it may come back."""

import asyncio
import stat
from collections.abc import Mapping

from ...channel.host import Channel
from ...policy.secrets.redaction import Redactor
from ..changes.apply import adds_credential
from ..changes.edits import (
    FOLDER,
    HOLDS_CREDENTIAL,
    MAX_EDITS,
    MAX_FILE_BYTES,
    MAX_PATH_BYTES,
    MAX_REVIEW_BYTES,
    TOO_LARGE,
    Edit,
    Entry,
    content_of,
    file_entry,
    link_entry,
    parents,
)
from ..changes.rules import STAYING_FOLDERS, ChangeRules
from . import transfer
from .content_store import ContentStore

TOO_MUCH = f"a review holds at most {MAX_EDITS:,} paths and {MAX_REVIEW_BYTES >> 20} MiB"
_MOST_REFUSALS = 200
_KINDS = (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)  # sockets and pipes are of no use outside


class ChangeCollector:
    """One look at a copy that held `tree`, with these `stamps`. A refused path keeps its stamp, to be seen again."""

    def __init__(
        self,
        project: ChangeRules,
        contents: ContentStore,
        redactor: Redactor,
        tree: Mapping[str, Entry],
        stamps: Mapping[str, str],
    ) -> None:
        self._project, self._contents, self._redactor, self._tree = (
            project,
            contents,
            redactor,
            tree,
        )
        self._listed: dict[str, str] = {}
        self._keep_protected = False
        self.stamps = dict(stamps)
        self.edits: dict[str, Edit] = {}
        self.refused: dict[
            str, tuple[str, str]
        ] = {}  # the reason, and the stamp that it was given for

    async def gather(
        self, channel: Channel, pending: Mapping[str, Edit], *, keep_protected: bool
    ) -> None:
        self._keep_protected = keep_protected
        self._listed = await transfer.listing(channel, self._project.root, STAYING_FOLDERS)
        if wanted := await asyncio.to_thread(self._sort_out, pending):
            await transfer.get(
                channel,
                self._project.root,
                wanted,
                lambda *got: asyncio.to_thread(self._take, *got),
            )

    def _sort_out(self, pending: Mapping[str, Edit]) -> dict[str, int]:
        """Settles what needs no content, and returns the sizes of the rest."""
        listed = self._listed
        for path in self._tree.keys() - listed.keys():
            if not any(listed.get(parent) == "" for parent in parents(path)) and self._permitted(
                path, 0
            ):
                self._note(path, None)
        sizes = {}
        for path, stamp in listed.items():
            if not stamp or (stamp == self.stamps.get(path) and not stamp.endswith("?")):
                continue
            mode, size = transfer.mode_and_size(stamp)
            if len(path) > MAX_PATH_BYTES:
                self._refuse(path[:MAX_PATH_BYTES], "its name is too long")
            elif stat.S_IFMT(mode) in _KINDS and not self._project.stays(path, stat.S_ISDIR(mode)):
                sizes[path] = size
        wanted = {}
        for path in self._within_bounds(sizes, pending):
            if not self._permitted(path, sizes[path]):
                continue
            if stat.S_ISDIR(transfer.mode_and_size(listed[path])[0]):
                self._note(path, FOLDER)
            else:
                wanted[path] = sizes[path]
        return wanted

    def _within_bounds(self, sizes: Mapping[str, int], pending: Mapping[str, Edit]) -> list[str]:
        """The lightest first and a new folder as one, so that a build's output does not crowd out the edits."""
        groups: dict[str, list[str]] = {}
        for path in sizes:
            new_parents = [parent for parent in parents(path) if parent not in self._tree]
            groups.setdefault(new_parents[-1] if new_parents else path, []).append(path)
        weights = {
            group: (len(paths), sum(sizes[path] for path in paths if sizes[path] <= MAX_FILE_BYTES))
            for group, paths in groups.items()
        }
        kept = [
            edit.after.size for path, edit in pending.items() if edit.after and path not in sizes
        ]
        count, total, admitted = len(kept), sum(kept), []
        for group in sorted(
            groups, key=lambda g: max(weights[g][0] / MAX_EDITS, weights[g][1] / MAX_REVIEW_BYTES)
        ):
            if (
                count + weights[group][0] > MAX_EDITS
                or total + weights[group][1] > MAX_REVIEW_BYTES
            ):
                self._refuse(group, TOO_MUCH)
            else:
                count, total = count + weights[group][0], total + weights[group][1]
                admitted += groups[group]
        return admitted

    def _permitted(self, path: str, size: int) -> bool:
        before = self._tree.get(path)
        too_large = max(size, before.size if before else 0) > MAX_FILE_BYTES
        if fault := self._project.fault(path) or (TOO_LARGE if too_large else ""):
            self._refuse(path, fault)
        return not fault

    def _take(self, path: str, content: bytes) -> None:
        mode, _ = transfer.mode_and_size(self._listed[path])
        if adds_credential(
            self._redactor, path, content_of(self._tree.get(path), self._contents.read), content
        ):
            self._refuse(path, HOLDS_CREDENTIAL)
        elif not stat.S_ISLNK(mode):
            self._note(path, file_entry(mode, *self._contents.add([content])))
        elif 0 < len(content) < MAX_PATH_BYTES and b"\0" not in content:
            self._contents.add([content])
            self._note(path, link_entry(content))
        else:
            self._refuse(path, "it is a symlink with an unusable target")

    def _note(self, path: str, after: Entry | None) -> None:
        edit = Edit(self._tree.get(path), after)
        if edit.before != after:
            if self._keep_protected and self._project.is_protected(path):
                return self._refuse(path, "it is protected")
            if after == FOLDER and adds_credential(self._redactor, path, b"", b""):
                return self._refuse(path, HOLDS_CREDENTIAL)
            self.edits[path] = edit
        if after:
            self.stamps[path] = self._listed[path]
        else:
            self.stamps.pop(path, None)

    def _refuse(self, path: str, reason: str) -> None:
        if len(self.refused) < _MOST_REFUSALS:
            self.refused[self._redactor.redact(path)] = (
                reason,
                self._listed.get(path, "").rstrip("?"),
            )
