"""After a turn: stores what changed in the copy in the pending review.

The git work comes first, then the files, and last what the turn can do without: the refused files
and the output that git ignores. Nothing counts as received until it is on the disk.
"""

import asyncio
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path

from ...channel.host import Channel
from ...errors import AgentError
from ...records import Denial
from ...report.reporter import Reporter
from .. import stray_masks
from ..changes.edits import TOO_MUCH, Edit, parents
from ..changes.review_store import Review
from ..changes.rules import ChangeRules
from ..listing import listing
from . import transfer
from .collector import MOVED_OUT_OF_REACH, PROTECTED, VANISHED, ChangeCollector
from .container_copy import ContainerCopy, CopyState
from .content_store import ContentStore
from .copy_watch import CopyWatch
from .git_copy import CopiedRepositories
from .ignored import IgnoredOutput
from .pending import PendingReview
from .rescue import fetch_refused
from .turn_report import TurnReport

_MOST_NAMED = 5

# A background process can rename a file between the listing and the fetch, so we look again.
_ATTEMPTS = 4

_REMEDIES = {TOO_MUCH: "If it is a build's output, list it under workspace.private."}


class Receiver:
    def __init__(
        self,
        rules: ChangeRules,
        contents: ContentStore,
        reporter: Reporter,
        review: PendingReview,
        git: CopiedRepositories,
        copy: ContainerCopy,
        report: TurnReport,
        *,
        direct: bool,
    ) -> None:
        self._rules, self._contents, self._reporter = rules, contents, reporter
        self._review, self._git, self._copy, self._report = review, git, copy, report
        self._direct = direct
        self._seen_refused_files: dict[str, transfer.Status] = {}
        self._ignored: IgnoredOutput | None = None
        self._watch: CopyWatch | None = None
        self.touched_folders: set[str] = set()  # Those that a look has found to differ.
        self._is_level = False  # whether the last look came to its end

    def start_afresh(self) -> None:
        """Call this for each new container."""
        self.close()
        self._seen_refused_files = {}
        self._review.abandon_collection()
        if not self._direct:
            redactor = self._reporter.redactor
            self._ignored = IgnoredOutput(self._rules, self._contents, redactor, self._tracked)

    def watch(self, folder: Path, staying: Iterable[str]) -> None:
        """Makes later looks cheap. The copy is whole at `folder`, and no agent runs. It blocks.

        `staying` are the folders in it that are the container's own from the start.
        """
        self._watch, self._is_level = CopyWatch(folder), True
        self._watch.keep_suspecting(path.rpartition("/")[0] for path in staying)

    def digests_in_use(self) -> Iterator[str]:
        edits = (*self._review.edits.values(), *self._report.edits())
        yield from (side.digest for edit in edits for side in (edit.before, edit.after) if side)
        yield from (entry.digest for entry in self._copy.state.tree.values())
        yield from self._ignored.digests() if self._ignored else ()

    def close(self) -> None:
        watch, self._watch = self._watch, None
        if watch:
            watch.close()

    async def collect_between_turns(self, channel: Channel) -> None:
        """A background process may have written. What it did through a mapping can wait."""
        if not (self._watch and self._is_level and await asyncio.to_thread(self._watch.is_quiet)):
            await self.collect(channel)

    async def collect(self, channel: Channel) -> None:
        copy, is_level, self._is_level = self._copy, self._is_level, False
        try:
            # The watch is asked first, so that what happens during this look counts for the next.
            suspects = await asyncio.to_thread(self._watch.suspects) if self._watch else None
            await self._git.collect(channel)
            for _ in range(_ATTEMPTS):
                collector = await self._look_at_copy(channel, suspects if is_level else None)
                is_level = False
                if all(refusal.reason != VANISHED for refusal in collector.refused.values()):
                    break
        except AgentError:
            copy.in_sync = False
            raise
        if collector.edits or collector.refused != copy.refused or self._review.has_checkpoint:
            await asyncio.to_thread(self._record, collector)
        copy.state = CopyState(copy.state.tree, collector.stamps, collector.clock)
        copy.staying = collector.staying
        self._is_level = True
        await self._rescue(channel, collector.refused_files)
        await self._keep_ignored(channel)
        if made := collector.new_repositories:
            self._reporter.tell(
                "The agent's new git repositories are not copied back, only their files: "
                f"{listing(made, _MOST_NAMED)}.",
                topic="new repositories",
            )

    async def _look_at_copy(self, channel: Channel, suspects: set[str] | None) -> ChangeCollector:
        collector = ChangeCollector(
            self._rules,
            self._contents,
            self._reporter.redactor,
            self._copy.state,
            self._checkpoint,
            keep_protected=self._direct,
            ignored=self._ignored,
            suspects=suspects,
        )
        review = await asyncio.to_thread(self._review.load)
        await collector.collect(channel, review.edits)
        known = self._copy.state.tree
        self.touched_folders.update(f for f in collector.differing_folders if f in known)
        if self._watch:
            self._watch.keep_suspecting(collector.differing_folders)
        self._excuse_gits_deletions(collector, review)
        return collector

    def _excuse_gits_deletions(self, collector: ChangeCollector, review: Review) -> None:
        """Git deletes even a protected file when it switches to a branch that lacks it.

        That is no attempt to refuse, and no edit either. The user's file goes only if
        changes/index_only.py permits it, and otherwise the copy gets it back before the next turn.
        """
        removed = {
            f"{checkout}/{name}".lstrip("/")
            for checkout, work in review.git.items()
            for name, (_, staged) in work.update.index.items()
            if not staged
        }
        for path in collector.refused.keys() & removed.union(*map(parents, removed)):
            refusal = collector.refused[path]
            if refusal.reason == PROTECTED and not refusal.stamp:
                del collector.refused[path], self._copy.state.tree[path]

    async def _tracked(self) -> Container[str]:
        return await asyncio.to_thread(self._git.tracked)

    def _checkpoint(self, edits: Mapping[str, Edit]) -> None:
        unstored = {p: e for p, e in edits.items() if self._copy.state.tree.get(p) != e.after}
        self._review.checkpoint(unstored)
        self._accept(unstored)

    def _record(self, collector: ChangeCollector) -> None:
        """The disk comes first. If it fails we have accepted nothing, and can look again."""
        copy = self._copy
        # What a checkpoint stored goes in again as an edit that changes nothing. That has it
        # classified once more, now that all the files which came with it are known.
        edits = {p: Edit(copy.state.tree.get(p), e.after) for p, e in collector.edits.items()}
        mended = copy.refused.keys() - collector.refused.keys()
        self._review.record(edits, collector.refused, mended)
        self._accept(edits)

        for path, refusal in collector.refused.items():
            if copy.refused.get(path) != refusal:
                name, remedy = self._review.name_for(path), _REMEDIES.get(refusal.reason, "")
                rule = f"not copied back: {refusal.reason}"
                self._reporter.deny(Denial("fs", str(self._rules.root / name), rule, remedy))
                if refusal.has_content:
                    self._report.add_refused(name)
        # A move out of reach is seen only once, so its absence later must not count as mended.
        copy.refused = {
            path: refusal
            for path, refusal in collector.refused.items()
            if refusal.reason != MOVED_OUT_OF_REACH
        }

    def _accept(self, edits: Mapping[str, Edit]) -> None:
        read, tree = self._contents.read, self._copy.state.tree
        self._report.add_edits(
            edits, lambda joined: self._rules.classify(joined, read, self._review.edits)
        )
        small = {
            path: edit.after.digest
            for path, edit in edits.items()
            if edit.after and edit.after.digest and edit.after.size <= stray_masks.MAX_BYTES
        }
        stray_masks.tell_of_stray_masks(self._reporter, small, lambda path: read(small[path]))
        for path, edit in edits.items():
            if edit.after:
                tree[path] = edit.after
            else:
                del tree[path]

    async def _rescue(self, channel: Channel, files: dict[str, transfer.Status]) -> None:
        """This runs after the rest is stored, and its failure must not cost the turn anything."""
        seen, self._seen_refused_files = self._seen_refused_files, files
        unseen = {path: status for path, status in files.items() if seen.get(path) != status}
        if not unseen:
            return
        root, redactor = self._rules.root, self._reporter.redactor
        try:
            review = await asyncio.to_thread(self._review.load)
            rescued = await fetch_refused(
                channel, root, unseen, review.rescued, self._contents, redactor
            )
            await asyncio.to_thread(self._review.keep_refused, rescued)
        except (AgentError, OSError) as error:
            self._reporter.tell(
                f"The refused files could not be kept. {error}", topic="refused files"
            )

    async def _keep_ignored(self, channel: Channel) -> None:
        """This too runs after the rest is stored, and fails no turn."""
        try:
            if self._ignored and (found := await self._ignored.fetch(channel)):
                await asyncio.to_thread(self._review.keep_ignored, *found)
        except (AgentError, OSError) as error:
            said = f"The new git-ignored files could not be kept. {error}"
            self._reporter.tell(said, topic="ignored files")
