"""The user's own folder, mounted into the container: modes `direct` and `readonly`.

Scanning blocks, so each coroutine here hands its work to a thread. Cancelling a coroutine does not
stop its thread, so the threads take `_busy` in turn. The event loop never waits for that lock.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...channel.guest_code import guest_source
from ...channel.host import Channel
from ...config.workspace import WorkspaceSettings
from ...errors import AgentError, SandboxError, UsageError
from ...records import Change, Denial, RefChange
from ...report.reporter import Reporter
from ...state import state_home
from .. import start_clock
from ..changes.merge import merge_changes
from ..git.environment import git_environment
from ..git.private import PrivateRepositories
from ..listing import listing
from ..location import owner_of
from ..scan.scanner import WorkspaceScanner
from ..scan.tree import UNSCANNED, Tree, differing
from ..undo.recorder import UndoRecorder
from ..workspace import Layout
from .briefing import briefing
from .checkpoint import CheckpointWriter
from .lost_mounts import watch_mounts
from .plan import Plan
from .polling import Poller
from .private_folders import PrivateFolder
from .recovery import HEARTBEAT_SECONDS, report_killed_runs
from .tracker import ChangeTracker, matters_between_turns
from .verification import verify

_MOST_NAMED = 5
_MAX_SEEDS = 20  # new dependency folders whose content is carried over to the next container


class _Current(NamedTuple):
    """What belongs to one container, and is made anew for its replacement."""

    plan: Plan
    tracker: ChangeTracker


class _Batch(NamedTuple):
    """The changes that one rescan found. The checkpoint knows them by the same number."""

    number: int
    changes: Sequence[Change]


class MountedWorkspace:
    """Implements `Workspace`, which says what each public method is for.

    A `read_folder` is one of `workspace.read`, which shares its container with the workspace.
    """

    def __init__(
        self,
        settings: WorkspaceSettings,
        root: Path,
        reporter: Reporter,
        *,
        config_file: str | None,
        users_env: Mapping[str, str],
        start_timeout: float,
        read_folder: bool = False,
    ) -> None:
        self.root = root
        self._settings, self._reporter = settings, reporter
        self._users_env = users_env
        self._start_timeout = start_timeout
        self._read_only = settings.mode == "readonly"
        self._scanner = WorkspaceScanner(settings, root, config_file)
        self._is_read_folder = read_folder
        self.undo = None if self._read_only else UndoRecorder(self._scanner, reporter, settings)
        self._repositories = PrivateRepositories(
            self._scanner, reporter, mode=settings.mode, undo=self.undo
        )
        self._host_git_changed = False  # since the scanner last read git's config
        self._stopped_the_agent = False
        self._following = Poller(self._follow_host)

        self._busy = threading.Lock()
        self._current: _Current | None = None
        self._closed = False
        self._stale = False  # whether the container must be replaced before the next turn
        # What happens between the first scan and the first prompt counts as the agent's doing.
        self._in_turn = True
        # The threads append to this and the event loop takes from it, which a deque allows. What
        # a cancelled `end_turn` found is therefore still here for the next one.
        self._unreported: deque[_Batch] = deque()
        self._batches_found = 0

        self._checkpoint = CheckpointWriter(root, reporter.run_id)
        self._checkpointed: Tree | None = None
        self._report_is_owed = False  # whether an agent has had time that no report has covered
        self._heartbeat: asyncio.TimerHandle | None = None
        self._preparing: asyncio.Future[None] | None = None

    async def lay_out(self) -> Layout:
        owner = owner_of(self.root)
        self._following.stop()
        plan = await asyncio.to_thread(self._make_plan, owner)
        self._stopped_the_agent = False
        self._warn_about(plan)
        self._preparing = asyncio.ensure_future(asyncio.to_thread(self._while_starting, plan))
        mounts = [plan.mounts[target].mount for target in sorted(plan.mounts)]
        return Layout(mounts, owner, self._environment())

    async def enter(self, channel: Channel) -> None:
        assert self._current and self._preparing
        plan = self._current.plan
        # This comes first, as a folder that is still being filled could fail the verification.
        with start_clock.stopped():
            await self._preparing
        await verify(plan, channel)
        await watch_mounts(
            channel,
            self.root,
            self._reporter,
            hidden=plan.masked_paths(),
            protected=plan.protected_paths(),
            in_turn=lambda: self._in_turn,
            is_expected=lambda: self._stopped_the_agent,
        )
        await self._seed_private_folders(plan, channel)
        self._report_is_owed = True  # An agent can write as early as its handshake.
        self._beat()
        self._warn_if_checkpoint_failed()

    async def begin_turn(self, channel: Channel) -> bool:
        is_current = await asyncio.to_thread(self._begin)
        if is_current and self._repositories.directories:
            self._following.start()
        return is_current

    async def end_turn(self, channel: Channel | None) -> list[Change] | None:
        self._following.stop()
        try:
            if await asyncio.to_thread(self._deliver_git_work):
                await self._stop_the_agent(channel)
            await asyncio.to_thread(self._end)
        except (UsageError, OSError) as error:
            self._stale = True
            self._reporter.tell(
                f"What this turn changed is not known, so check before you run anything. {error}"
            )
            return None
        changes: list[Change] = []
        last_batch = 0
        while self._unreported:
            last_batch, found = self._unreported.popleft()
            changes = merge_changes(changes, found)
        self._checkpoint.note_turn_reported(last_batch)
        self._report_is_owed = False
        self._warn_if_checkpoint_failed()
        return changes

    def take_ref_changes(self) -> list[RefChange]:
        return self._repositories.take_ref_changes()

    def refusal(self, path: str, *, write: bool) -> Denial | None:
        return self._scanner.refusal(path, write=write)

    def briefing(self) -> str:
        parts = (briefing(self._scanner, read_only=self._read_only), self._repositories.briefing())
        return "\n".join(filter(None, parts))

    def notice(self) -> str:
        return self._repositories.notice()

    def failure(self) -> SandboxError | None:
        """Only git work can fail to come back. The files are in the user's folder already."""
        return self._repositories.failure()

    def close(self) -> None:
        self._closed = True
        self._repositories.stop()
        self._following.stop()
        if self._heartbeat:
            self._heartbeat.cancel()
        if self._busy.acquire(blocking=False):
            try:
                self._release()
            finally:
                self._busy.release()
        else:
            # A cancelled call is still scanning. To wait for it here would stall every other
            # sandbox on this event loop, so another thread waits.
            threading.Thread(target=self._release_when_idle, name="workspace-close").start()

    # The methods from here to `_drop_plan` run with `_busy` held, or take it in a thread.

    def _make_plan(self, owner: tuple[int, int]) -> Plan:
        with self._busy:
            if self._closed:
                raise asyncio.CancelledError  # Only a cancelled start gets here so late.
            if self._current:
                # The new scan and directories would swallow what the old container changed.
                self._deliver()
                self._catch_up_with_git()
                self._drop_plan()
            self._scanner.scan()
            if not self._is_read_folder:
                self._finish_killed_runs()
            plan = Plan(
                self._scanner,
                self._repositories,
                owner,
                read_only=self._read_only,
                read_folder=self._is_read_folder,
            )
            tracker = ChangeTracker.from_scan(self._scanner)
            self._current, self._stale = _Current(plan, tracker), False
            return plan

    def _finish_killed_runs(self) -> None:
        left_behind = report_killed_runs(self._scanner, self._reporter)
        if from_git := self._repositories.finish_earlier_runs():
            self._scanner.scan()
        if flagged := merge_changes(left_behind, [c for c in from_git if c.host_executable]):
            # They join our first report too, so that --strict and --json see them.
            self._unreported.appendleft(_Batch(0, flagged))

    def _while_starting(self, plan: Plan) -> None:
        """Work that overlaps the container's start."""
        with self._busy:
            if not self._current or self._current.plan is not plan:
                return
            self._save_checkpoint()
            if not self._is_read_folder:
                self._warn_about_stranded_reviews()
            self._repositories.follow_host()
            if self.undo:
                self.undo.prepare(self._histories())

    def _warn_about_stranded_reviews(self) -> None:
        """An earlier run may have worked on a copy, and ended before its work was applied."""
        # Imported here, while the container starts, so that the import costs no time.
        from ..changes import review_store

        for sentence in review_store.left_behind(self.root):
            self._reporter.tell(sentence)

    def _begin(self) -> bool:
        with self._busy:
            assert self._current
            plan, tracker = self._current
            self._catch_up()
            tree = self._scanner.tree
            if self._repositories.follow_host() or self._host_git_changed:
                self._host_git_changed = False
                self._scanner.read_git_config(tree)
            self._stale |= self._repositories.is_out_of_date()
            self._stale = self._stale or not plan.covers(tree, tracker.new_dependencies)
            if self._stale:
                return False
            if self.undo:
                self.undo.begin_turn(self._histories())
            self._in_turn = self._report_is_owed = True
            self._checkpoint.note_turn_began()
            return True

    def _follow_host(self) -> None:
        """Otherwise the user's own commit or switch would look like uncommitted changes inside."""
        with self._busy:
            if self._current and self._in_turn and self._repositories.host_has_moved():
                self._host_git_changed |= self._repositories.follow_host()

    def _deliver_git_work(self) -> bool:
        """Says whether the agent must be stopped before the files that git left can be updated."""
        with self._busy:
            if not self._current:
                return False
            self._deliver()
            # A new secret would have no mask over it, and a deleted file takes its mount with it.
            mounts, scanner = self._current.plan.mounts, self._scanner
            return any(
                str(self.root / path) in mounts or scanner.hidden_rule(path)
                for path in self._repositories.coming_or_going()
            )

    def _end(self) -> None:
        with self._busy:
            if self._current and not self._current.plan.read_only:
                self._catch_up_with_git()
            self._in_turn = False

    def _deliver(self) -> None:
        for work in self._repositories.take():
            self._queue(self._repositories.deliver(work))

    def _catch_up_with_git(self) -> None:
        brought = self._repositories.bring_along()
        self._catch_up()
        # The tracker takes a change in a read-only folder for the user's own.
        known = {change.path for batch in self._unreported for change in batch.changes}
        self._queue([change for change in brought if change.path not in known])

    def _queue(self, changes: Sequence[Change]) -> None:
        """Add to the next report what no rescan finds."""
        if changes:
            self._batches_found += 1
            self._unreported.append(_Batch(self._batches_found, changes))
            self._save_checkpoint((), changes)

    def _histories(self) -> dict[str, Path]:
        filled = (d for d in self._repositories.directories if d.is_filled)
        return {directory.path: directory.history.folder for directory in filled}

    def _catch_up(self) -> None:
        self._rescan()
        if self.undo:
            self.undo.observe()

    def _rescan(self) -> None:
        """Queue what changed for the next report."""
        assert self._current
        plan, tracker = self._current
        before = self._scanner.tree
        tree = self._scanner.rescan(plan.closed)
        if tree is before:
            return
        changes = tracker.advance(tree, {""} if plan.read_only else plan.out_of_reach(tree))
        is_agents_work = self._in_turn and not plan.read_only
        if not is_agents_work:
            # A dependency folder or repository that appears now is the host's, and needs a mount.
            new_names = {p.rpartition("/")[2] for p in tree.changed if p not in before.entries}
            self._stale |= bool(tracker.new_whole_folders) or ".git" in new_names
            changes = [
                replace(change, reason=f"{change.reason} (between turns)")
                for change in filter(matters_between_turns, changes)
            ]
        self._batches_found += 1
        if changes:
            self._unreported.append(_Batch(self._batches_found, changes))
        self._save_checkpoint(tree.changed if self._checkpointed is before else None, changes)
        if is_agents_work:
            for path in sorted(tracker.new_dependencies)[:_MAX_SEEDS]:
                # On a full state disk the private folder starts empty, and the report still comes.
                with suppress(OSError):
                    PrivateFolder(self.root, path).note_made_inside(tree.entries[path])

    def _save_checkpoint(
        self, paths: Collection[str] | None = None, changes: Sequence[Change] = ()
    ) -> None:
        """`paths` are those that changed since the last save, if the caller knows them."""
        assert self._current
        plan, tracker = self._current
        if plan.read_only:
            return
        tree, saved = tracker.baseline.tree, self._checkpointed
        if paths is None:
            paths = differing(saved.entries, tree.entries) if saved else tree.entries
        self._checkpoint.save(tracker.baseline, plan.closed, paths, self._batches_found, changes)
        self._checkpointed = tree

    def _release_when_idle(self) -> None:
        with self._busy:
            self._release()

    def _release(self) -> None:
        self._drop_plan()
        self._repositories.close()
        if self.undo:
            self.undo.close(unobserved=self._report_is_owed)
        self._checkpoint.close(keep=self._report_is_owed or bool(self._unreported))

    def _drop_plan(self) -> None:
        if self._current:
            plan, self._current = self._current.plan, None
            plan.close()

    # The remaining methods need no lock.

    async def _stop_the_agent(self, channel: Channel | None) -> None:
        self._stale = self._stopped_the_agent = True
        if channel:
            with suppress(AgentError):  # The container has then ended by itself.
                await channel.kill_all()

    def _beat(self) -> None:
        """Keep the checkpoint's time fresh, so that the next run can tell when we died."""
        if self._heartbeat:
            self._heartbeat.cancel()
        self._checkpoint.note_alive()
        self._heartbeat = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self._beat)

    def _environment(self) -> dict[str, str]:
        # Our mounts may belong to another user than the container's, and git would refuse them.
        env = git_environment({"safe.directory": "*"}, self._users_env)
        # Ordinary runs of Python then write no bytecode, so a flagged .pyc is a planted one.
        if "PYTHONDONTWRITEBYTECODE" not in self._users_env:
            env["PYTHONDONTWRITEBYTECODE"] = "1"
        return env

    async def _seed_private_folders(self, plan: Plan, channel: Channel) -> None:
        if not plan.seeds:
            return
        copies = [(source, str(self.root / path)) for path, source in plan.seeds.items()]
        await channel.call(guest_source("seed_folders.py"), copies, timeout=self._start_timeout)
        for path in plan.seeds:
            PrivateFolder(self.root, path).note_copied()

    def _warn_about(self, plan: Plan) -> None:
        tell, tree = self._reporter.tell, plan.tree
        if unscanned := [path for path, rule in tree.hidden.items() if rule == UNSCANNED]:
            names = listing(unscanned, _MOST_NAMED)
            tell(f"Hidden, because it is unreadable or too deep to scan for secrets: {names}.")
        if "" in tree.protected:
            rule = tree.protected[""]
            tell(f"The workspace is read-only, because it is {rule}. Work in another checkout.")
        matches = (self._scanner.rules.private(path, True) for path in tree.dependencies)
        if self._settings.private and not any(matches):
            remedy = "Create the folder first; it may stay empty."
            tell(f"`workspace.private` matches no folder. {remedy}")

    def _warn_if_checkpoint_failed(self) -> None:
        if error := self._checkpoint.error:
            self._reporter.tell(
                "If this run is killed, the next one may not be able to report its changes: "
                f"{state_home()} cannot be written ({error.strerror})."
            )
