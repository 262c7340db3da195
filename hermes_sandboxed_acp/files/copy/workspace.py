"""A workspace that is streamed into the container, with the steps of its turn in order.

Before a turn, the copy is made equal to the user's folder with the pending review laid over it.
After the turn, its changes are collected into that review, which direct mode then applies.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Container, Iterator, Mapping
from pathlib import Path

from ...channel.host import Channel
from ...config.workspace import WorkspaceSettings
from ...engines.base import Volume
from ...errors import AgentError, SandboxError
from ...policy.files.paths import within
from ...records import Change, Denial, RefChange
from ...report.reporter import Reporter
from ...state import state_home
from .. import refusals, start_clock
from ..changes import review_store
from ..changes.edits import NOT_A_NAME, NOT_A_PLAIN_PATH, TOO_MUCH, Edit, Entry, parents, path_fault
from ..changes.merge import merge_changes, merge_edits
from ..changes.rules import ChangeRules
from ..git.environment import git_environment
from ..git.private import PrivateRepositories
from ..listing import listing
from ..location import owner_of
from ..mount.recovery import report_killed_runs
from ..undo.recorder import UndoRecorder
from ..workspace import Layout
from . import transfer
from .collector import MOVED_OUT_OF_REACH, PROTECTED, VANISHED, ChangeCollector, CopyState, Refused
from .content_store import ContentStore
from .git_copy import CopiedRepositories
from .ignored import IgnoredOutput
from .pending import Outcome, PendingReview
from .rescue import fetch_refused
from .snapshot import Snapshot

_NAMED_TO_USER = 5
_NAMED_TO_AGENT = 20

# Files change while we copy them. A step is tried this often before we say so.
_ATTEMPTS = 4

_REMEDIES = {TOO_MUCH: "If it is a build's output, list it under workspace.private."}


class CopiedWorkspace:
    """Implements `Workspace`, whose methods are described there."""

    def __init__(
        self,
        settings: WorkspaceSettings,
        root: Path,
        reporter: Reporter,
        *,
        config_file: str | None,
        users_env: Mapping[str, str],
        read_folder: bool = False,
    ) -> None:
        """`read_folder` is true for a folder of `workspace.read`, which has runs of its own."""
        self.root = root
        self._mode, self._reporter = settings.mode, reporter
        self._users_env = users_env
        self._rules = ChangeRules(settings, root, config_file)
        self._contents = ContentStore()
        self._snapshot = Snapshot(self._rules, self._contents)
        scanner, direct = self._rules.scanner, self._mode == "direct"
        self.undo = UndoRecorder(scanner, reporter, settings) if direct else None
        self._review = PendingReview(
            self._rules, self._contents, reporter, direct=direct, recorder=self.undo
        )
        self._private = PrivateRepositories(
            scanner, reporter, mode=self._mode, copied=True, undo=self.undo
        )
        self._git = CopiedRepositories(
            root, self._private, self._review, self._contents, reporter, direct=direct
        )
        self._has_told_of_earlier_runs = read_folder

        # These describe the present container.
        self._copy = CopyState({}, {}, 0)
        self._wanted: dict[str, Entry] = {}  # The copy should hold this when the next turn begins.
        self._refused: dict[str, Refused] = {}
        self._given_up: set[str] = set()  # The user has let these refused paths go.
        self._seen_refused_files: dict[str, transfer.Status] = {}
        self._ignored: IgnoredOutput | None = None
        # After a transfer that was cut short, what the copy holds is nobody's work.
        self._in_sync = False

        # These gather what the next report will say.
        self._unreported: dict[str, Edit] = {}
        self._newly_refused: set[str] = set()
        self._held: set[str] = set()
        self._from_failed_turn: set[str] = set()  # A turn that was cut short left these unreported.
        self._brought_along: list[Change] = []
        self._arrived_refs: list[RefChange] = []
        self._notice = ""
        self._failure: SandboxError | None = None

    async def lay_out(self) -> Layout:
        with self._reporting_disk_errors(), start_clock.stopped():
            await asyncio.to_thread(self._read_users_folder, for_new_container=True)
        # Some engines give the volume's top folder to root, and git distrusts such a repository.
        env = git_environment({"safe.directory": "*"}, self._users_env)
        return Layout([Volume(str(self.root))], owner_of(self.root), env)

    async def enter(self, channel: Channel) -> None:
        self._copy = CopyState({}, {}, 0)
        self._refused, self._given_up, self._seen_refused_files = {}, set(), {}
        self._review.abandon_collection()
        if self._mode == "review":
            redactor = self._reporter.redactor
            self._ignored = IgnoredOutput(self._rules, self._contents, redactor, self._tracked)
        with self._reporting_disk_errors():
            await self._send(channel)
        await self._begin_undo_record()

    async def begin_turn(self, channel: Channel) -> bool:
        if not self._in_sync:
            return False
        with self._reporting_disk_errors():
            await self._collect(channel)  # A background process may have written between turns.
            await asyncio.to_thread(self._read_users_folder)
            await self._send(channel)
        await self._begin_undo_record()
        return True

    async def end_turn(self, channel: Channel | None) -> list[Change] | None:
        self._notice, self._failure = "", None
        if self._mode == "readonly":
            return []
        with self._reporting_disk_errors():
            if not (channel and self._in_sync):
                await self._conclude_without_container()
                return None
            try:
                await self._collect(channel)
            except AgentError:
                await self._conclude_without_container()
                raise
            outcome = await asyncio.to_thread(self._conclude, collected=True)
        return self._report(outcome)

    def failure(self) -> SandboxError | None:
        """Why the turn that just ended must fail: a part of its work is not where it belongs."""
        return self._failure

    def notice(self) -> str:
        return self._notice

    def take_ref_changes(self) -> list[RefChange]:
        arrived, self._arrived_refs = self._arrived_refs, []
        return [*self._private.take_ref_changes(), *arrived]

    def refusal(self, path: str, *, write: bool) -> Denial | None:
        inner = refusals.relative(self.root, path)
        if inner and self._mode != "readonly" and self._rules.stays(inner, False):
            return None  # The container has its own file there, and the user's is out of reach.
        return self._rules.scanner.refusal(path, write=write)

    def briefing(self) -> str:
        fate = {
            "review": "The user reviews your changes before they are applied. "
            "New files that git ignores are left out of the review.",
            "direct": "Your changes are copied back after each turn.",
            "readonly": "Nothing that you write is kept.",
        }
        tree = self._rules.scanner.tree
        protected = [path for path in tree.protected if path in tree.entries]
        lists = {
            "Hidden, so they are absent and must not be created": list(tree.hidden),
            "Dependency folders that are absent; you may install your own": list(tree.dependencies),
            "Not to be changed": protected if self._mode == "direct" else [],
        }
        lines = [f"You work on a copy of the project. {fate[self._mode]}"]
        for label, paths in lists.items():
            if paths:
                lines.append(f"{label}: {listing(paths, _NAMED_TO_AGENT)}.")
        return "\n".join(filter(None, [*lines, self._private.briefing()]))

    def close(self) -> None:
        self._private.stop()
        self._private.close()
        if self.undo:
            self.undo.close()
        self._contents.close()

    @contextlib.contextmanager
    def _reporting_disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = (
                f"The private copy could not be made or kept: {error}. "
                "Your own files are as they were."
            )
            remedy = f"Check the space and the permissions of {state_home()}."
            raise SandboxError("copy_failed", message, remedy) from None

    # From the user's folder into the container.

    def _tell_of_earlier_runs(self) -> None:
        """A run that was killed could not say what it left in the folder, or in a review."""
        self._has_told_of_earlier_runs = True
        report_killed_runs(self._rules.scanner, self._reporter)
        if self._private.finish_earlier_runs():
            self._snapshot.refresh(_ATTEMPTS)
        for sentence in review_store.left_behind(self.root):
            self._reporter.tell(sentence)

    def _read_users_folder(self, *, for_new_container: bool = False) -> None:
        """Works out what the copy should hold. The user may have applied or discarded meanwhile."""
        with self._review.opened() as review:
            self._snapshot.refresh(_ATTEMPTS)
            discarded = self._review.was_discarded(review, self._snapshot.entries)
            self._review.catch_up(review, self._snapshot.entries)
        if not self._has_told_of_earlier_runs:
            self._tell_of_earlier_runs()
        self._wanted = self._snapshot.overlaid(review.edits)
        self._given_up = {
            path for path in self._refused if self._review.name_for(path) not in review.refused
        }
        if for_new_container:
            self._git.open()
        self._git.follow(review, discarded=discarded)
        self._tell_of(self._snapshot.unreadable, "You may not read these, so the copy lacks them")
        self._tell_of(
            self._snapshot.unsettled,
            "These kept changing while the project was copied, so the copy may lack them or have "
            "only a part",
        )

    async def _send(self, channel: Channel) -> None:
        stale = self._forget_given_up_paths()
        tree, stamps, clock = self._copy
        gone = sorted({*stale, *(tree.keys() - self._wanted.keys())}, reverse=True)
        fresh = sorted(path for path, entry in self._wanted.items() if tree.get(path) != entry)
        self._in_sync = not (gone or fresh or self._git.is_due())
        if self._in_sync:
            return
        items = itertools.chain(map(transfer.Item, gone), map(self._item, fresh), self._git.items())
        stamps = stamps | await transfer.put(channel, self.root, items)
        self._git.delivered(stamps)
        stamps = {path: stamps.get(path, "") for path in self._wanted}
        self._copy = CopyState(dict(self._wanted), stamps, clock)
        self._in_sync = True

    async def _begin_undo_record(self) -> None:
        if self.undo:
            histories = {one.path: one.history.folder for one in self._private.directories}
            await asyncio.to_thread(self.undo.begin_turn, histories)

    def _forget_given_up_paths(self) -> set[str]:
        """Returns the refused paths that are to be put back as the user has them.

        Once the review no longer records a refusal, nothing holds deletions back for it. So the
        agent must not go on seeing a file that will never arrive.
        """
        given_up, self._given_up = self._given_up, set()
        for path in given_up:
            del self._refused[path]
        # Only a container that lies can list a path that cannot be removed.
        stale = {
            path for path in given_up if path_fault(path) not in (NOT_A_NAME, NOT_A_PLAIN_PATH)
        }
        if stale:
            for path in [path for path in self._copy.tree if within(path, stale)]:
                del self._copy.tree[path]
        return stale

    def _item(self, path: str) -> transfer.Item:
        kind, mode, digest, size = self._wanted[path]
        content = self._contents.chunks(digest) if digest else ()
        return transfer.Item(path, kind, mode, size, content)

    def _tell_of(self, paths: list[str] | set[str], what: str) -> None:
        if paths:
            self._reporter.tell(f"{what}: {listing(paths, _NAMED_TO_USER)}.")

    # From the container into the review.

    async def _collect(self, channel: Channel) -> None:
        if self._mode == "readonly":
            return
        try:
            await self._git.collect(channel)
            # A background process can rename a file between the listing and the fetch.
            for _ in range(_ATTEMPTS):
                collector = await self._look_at_copy(channel)
                if all(refusal.reason != VANISHED for refusal in collector.refused.values()):
                    break
        except AgentError:
            self._in_sync = False
            raise
        self._excuse_gits_deletions(collector)
        if collector.edits or collector.refused != self._refused or self._review.has_checkpoint:
            await asyncio.to_thread(self._record, collector)
        self._copy = CopyState(self._copy.tree, collector.stamps, collector.clock)
        await self._rescue(channel, collector.refused_files)
        await self._keep_ignored(channel)
        if made := collector.new_repositories:
            self._reporter.tell(
                "The agent's new git repositories are not copied back, only their files: "
                f"{listing(made, _NAMED_TO_USER)}.",
                topic="new repositories",
            )

    async def _look_at_copy(self, channel: Channel) -> ChangeCollector:
        collector = ChangeCollector(
            self._rules,
            self._contents,
            self._reporter.redactor,
            self._copy,
            self._checkpoint,
            keep_protected=self._mode == "direct",
            ignored=self._ignored,
        )
        review = await asyncio.to_thread(self._review.load)
        await collector.collect(channel, review.edits)
        return collector

    def _excuse_gits_deletions(self, collector: ChangeCollector) -> None:
        """Git deletes even a protected file when it switches to a branch that lacks it.

        That is no attempt to refuse. The user's file goes only if `bring_along` permits it, and
        otherwise the copy gets it back before the next turn.
        """
        removed = self._git.untracked_lately()
        for path in collector.refused.keys() & removed.union(*map(parents, removed)):
            refusal = collector.refused[path]
            if refusal.reason == PROTECTED and not refusal.stamp:
                del collector.refused[path], self._copy.tree[path]

    async def _tracked(self) -> Container[str]:
        return await asyncio.to_thread(self._git.tracked)

    def _checkpoint(self, edits: Mapping[str, Edit]) -> None:
        unstored = {p: e for p, e in edits.items() if self._copy.tree.get(p) != e.after}
        self._review.checkpoint(unstored)
        self._accept(unstored)

    def _record(self, collector: ChangeCollector) -> None:
        """The disk comes first. If it fails we have accepted nothing, and can look again."""
        # What a checkpoint stored goes in again as an edit that changes nothing. That has it
        # classified once more, now that all the files which came with it are known.
        edits = {p: Edit(self._copy.tree.get(p), e.after) for p, e in collector.edits.items()}
        mended = self._refused.keys() - collector.refused.keys()
        self._review.record(edits, collector.refused, mended)
        self._accept(edits)

        for path, refusal in collector.refused.items():
            if self._refused.get(path) != refusal:
                name, remedy = self._review.name_for(path), _REMEDIES.get(refusal.reason, "")
                rule = f"not copied back: {refusal.reason}"
                self._reporter.deny(Denial("fs", str(self.root / name), rule, remedy))
                if refusal.has_content:
                    self._newly_refused.add(name)
        # A move out of reach is seen only once, so its absence later must not count as mended.
        self._refused = {
            path: refusal
            for path, refusal in collector.refused.items()
            if refusal.reason != MOVED_OUT_OF_REACH
        }

    def _accept(self, edits: Mapping[str, Edit]) -> None:
        earlier, read = self._unreported, self._contents.read
        self._unreported = merge_edits(
            earlier, edits, lambda joined: self._rules.classify(joined, read, self._review.edits)
        )
        self._from_failed_turn -= edits.keys()
        for path, edit in edits.items():
            if edit.after:
                self._copy.tree[path] = edit.after
            else:
                del self._copy.tree[path]

    async def _rescue(self, channel: Channel, files: dict[str, transfer.Status]) -> None:
        """This runs after the rest is stored, and its failure must not cost the turn anything."""
        seen, self._seen_refused_files = self._seen_refused_files, files
        unseen = {path: status for path, status in files.items() if seen.get(path) != status}
        if not unseen:
            return
        try:
            review = await asyncio.to_thread(self._review.load)
            rescued = await fetch_refused(
                channel, self.root, unseen, review.rescued, self._contents, self._reporter.redactor
            )
            await asyncio.to_thread(self._review.keep_refused, rescued)
        except (AgentError, OSError) as error:
            self._reporter.tell(
                f"The refused files could not be kept. {error}", topic="refused files"
            )

    async def _keep_ignored(self, channel: Channel) -> None:
        """The same holds for this."""
        try:
            if self._ignored and (found := await self._ignored.fetch(channel)):
                await asyncio.to_thread(self._review.keep_ignored, *found)
        except (AgentError, OSError) as error:
            said = f"The new git-ignored files could not be kept. {error}"
            self._reporter.tell(said, topic="ignored files")

    # From the review into the user's folder, in direct mode.

    def _conclude(self, *, collected: bool) -> Outcome:
        outcome = self._review.conclude(collected=collected)
        self._arrived_refs += outcome.refs
        if outcome.has_moved_refs and (changes := self._git.bring_along()):
            self._brought_along += changes
            self._record_for_undo([change.path for change in changes])
        outcome.notice = f"{outcome.notice}\n{self._private.notice()}".strip()
        return outcome

    def _record_for_undo(self, paths: list[str]) -> None:
        """For files that were written past the review. A hidden one is in neither snapshot."""
        before = self._snapshot.entries
        self._snapshot.refresh(_ATTEMPTS)
        sides = {path: (before.get(path), self._snapshot.entries.get(path)) for path in paths}
        edits = {path: Edit(old, new) for path, (old, new) in sides.items() if old != new}
        if self.undo and edits:
            self.undo.before_writing(edits, self._contents.chunks)
            self.undo.after_writing(edits)

    # What the user is told.

    async def _conclude_without_container(self) -> None:
        outcome = await asyncio.to_thread(self._conclude, collected=False)
        self._from_failed_turn = set(self._unreported)
        if self._review.has_checkpoint:
            lost = "Only a part of this turn's changes came back."
        else:
            lost = (
                "The container ended before this turn's changes came back. "
                "Your folder has none of them."
            )
        self._notice = f"{lost}\n{outcome.notice}".strip()

    def _report(self, outcome: Outcome) -> list[Change]:
        edits, self._unreported = self._unreported, {}
        refused, self._newly_refused = self._newly_refused, set()
        newly_held = edits.keys() & set(outcome.held)
        if self._mode == "direct":
            # A held edit is not in the folder. It is reported in the turn that releases it.
            released = {path: e for path, e in outcome.written.items() if path in self._held}
            edits = {path: e for path, e in (edits | released).items() if path not in newly_held}
            self._held = set(outcome.held)

        self._notice, run = outcome.notice, self._reporter.run_id
        see_the_review = f"`acp-sandbox diff {run}` lists what is missing and what waits."
        git_failure = self._git.take_failure()
        if outcome.obstacle:
            rule = "not applied: kept as a pending review"
            self._reporter.deny(Denial("fs", str(self.root), rule))
            message = "The agent's changes could not be applied, and wait as a pending review."
            remedy = f"Mend what is in their way, then run `acp-sandbox apply {run}`."
            self._failure = SandboxError("changes_not_applied", message, remedy)
        elif refused:
            message = (
                f"A part of the agent's work was refused: {listing(refused, _NAMED_TO_USER)}. "
                "Nothing of yours was lost for it."
            )
            self._failure = SandboxError("changes_refused", message, see_the_review)
        elif newly_held - self._from_failed_turn:
            message = "Some of this turn's changes are held back, as other work is missing."
            self._failure = SandboxError("changes_refused", message, see_the_review)
        else:
            self._failure = git_failure
        changes = [
            Change(path, edit.change or "created", bool(edit.host_executable), edit.host_executable)
            for path, edit in sorted(edits.items())
            if edit.change or (edit.after and edit.host_executable)
        ]
        brought_along, self._brought_along = self._brought_along, []
        return merge_changes(self._git.take_flagged(), [*changes, *brought_along])
