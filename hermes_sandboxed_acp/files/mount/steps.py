"""The order in which a mounted workspace's scans, git work and undo records follow each other.

    make_plan, while_starting   for each container
    begin_turn                  the user's changes are taken in, and undo gets its baseline
    follow_host                 during the turn
    deliver_git_work, end_turn  refs go first, so that the rescan sees the files that git leaves
    close

Each step blocks, and only one may run at a time. `workspace.py` sees to both.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...guest.environments import is_installed
from ...policy.files.paths import within
from ...records import Change
from ...report.reporter import Reporter
from .. import nofollow, stray_masks
from ..changes.merge import merge_changes
from ..dependencies.copies import DependencyCopies
from ..dependencies.installs import MountPoints, may_be_taken_over
from ..git.private import PrivateRepositories
from ..scan.scanner import WorkspaceScanner
from ..scan.tree import Tree
from ..settings_check import check_settings
from ..undo.recorder import UndoRecorder
from . import notices
from .ledger import Ledger
from .plan import Plan
from .recovery import report_killed_runs
from .tracker import ChangeTracker, matters_between_turns

# It blocks until no process is left in the container, and says whether it could see to that.
StopAgent = Callable[[], bool]


class _Current(NamedTuple):
    """What belongs to one container, and is made anew for its replacement."""

    plan: Plan
    tracker: ChangeTracker


class Steps:
    def __init__(self, scanner: WorkspaceScanner, reporter: Reporter, *, read_folder: bool) -> None:
        settings = scanner.settings
        self._scanner, self._reporter, self._is_read_folder = scanner, reporter, read_folder
        self.read_only = settings.mode == "readonly"
        self.undo = None if self.read_only else UndoRecorder(scanner, reporter, settings)
        self.repositories = PrivateRepositories(
            scanner, reporter, mode=settings.mode, undo=self.undo
        )
        self.dependencies = DependencyCopies(scanner, reporter, read_folder=read_folder)
        self._mount_points = MountPoints(scanner.root)
        self.ledger = Ledger(scanner.root, reporter.run_id)
        self.current: _Current | None = None
        self._has_checked_settings = False
        self.is_stale = False  # whether the container must be replaced before the next turn
        # What happens between the first scan and the first prompt counts as the agent's doing.
        self.in_turn = True
        self._host_git_changed = False  # since the scanner last read git's config

    def make_plan(self, owner: tuple[int, int]) -> Plan:
        if self.current:
            # The new scan and directories would swallow what the old container changed.
            self._deliver()
            self._catch_up_with_git()
            self._drop_plan()
        if not self.read_only:
            self._scanner.mount_points = self._mount_points.make()
        self._scanner.scan()
        if not self._is_read_folder:
            self._finish_killed_runs()
        if not self._has_checked_settings:
            check_settings(self._scanner, partial(self._reporter.tell_once, self._scanner.root))
            self._has_checked_settings = True
        plan = Plan(
            self._scanner,
            self.repositories,
            self.dependencies,
            owner,
            read_only=self.read_only,
            read_folder=self._is_read_folder,
        )
        self.current, self.is_stale = _Current(plan, ChangeTracker.from_scan(self._scanner)), False
        return plan

    def while_starting(self, plan: Plan) -> None:
        """Work that overlaps the start of the container for `plan`."""
        if not self.current or self.current.plan is not plan:
            return
        self._record([])
        if not self._is_read_folder:
            notices.tell_of_stranded_reviews(self._reporter, self._scanner.root)
        self.repositories.follow_host()
        if self.undo:
            self.undo.prepare(self._histories())
        self._scanner.forget_opens()

    def begin_turn(self) -> bool:
        """False, and no turn begins, if the container must be replaced first."""
        assert self.current
        plan, tracker = self.current
        # What a process is still writing through a mapping is found when the turn ends.
        self._catch_up(with_mappings=False)
        tree = self._scanner.tree
        if self.repositories.follow_host() or self._host_git_changed:
            self._host_git_changed = False
            self._scanner.read_git_config(tree)
        self.is_stale |= self.repositories.is_out_of_date()
        self.is_stale = self.is_stale or not plan.covers(tree, tracker.new_dependencies)
        if self.is_stale:
            return False
        if self.undo:
            self.undo.begin_turn(self._histories())
        self.in_turn = True
        self.ledger.note_turn_began()
        return True

    def follow_host(self) -> None:
        """Otherwise the user's own commit or switch would look like uncommitted changes inside."""
        if self.current and self.in_turn and self.repositories.host_has_moved():
            self._host_git_changed |= self.repositories.follow_host()

    def deliver_git_work(self) -> bool:
        """Says whether the agent must be stopped before the files that git left can be updated."""
        if not self.current:
            return False
        self._deliver()
        # A new secret would have no mask over it, and a deleted file takes its mount with it.
        mounts, scanner = self.current.plan.mounts, self._scanner
        return any(
            str(scanner.root / path) in mounts or scanner.hidden_rule(path)
            for path in self.repositories.coming_or_going()
        )

    def end_turn(self, stop_agent: StopAgent | None) -> None:
        """Without `stop_agent`, a new dependency folder stays where it is, and is flagged."""
        if self.current and not self.current.plan.read_only:
            self._catch_up_with_git(stop_agent)
        self.in_turn = False

    def close(self) -> None:
        self._drop_plan()
        self._scanner.close()
        self._mount_points.close()
        self.repositories.close()
        if self.undo:
            self.undo.close(unobserved=self.ledger.report_is_owed)
        self.ledger.close()

    def _finish_killed_runs(self) -> None:
        left_behind = report_killed_runs(self._scanner, self._reporter)
        if from_git := self.repositories.finish_earlier_runs():
            self._scanner.scan()
        # They join our first report too, so that --strict and --json see them.
        flagged = [change for change in from_git if change.host_executable]
        self.ledger.add_from_earlier_runs(merge_changes(left_behind, flagged))

    def _deliver(self) -> None:
        for work in self.repositories.take():
            if flagged := self.repositories.deliver(work):
                self._record(flagged)

    def _catch_up_with_git(self, stop_agent: StopAgent | None = None) -> None:
        brought = self.repositories.bring_along()
        self._catch_up(stop_agent)
        # The tracker takes a change in a read-only folder for the user's own.
        known = self.ledger.paths()
        if unseen := [change for change in brought if change.path not in known]:
            self._record(unseen)

    def _catch_up(self, stop_agent: StopAgent | None = None, *, with_mappings: bool = True) -> None:
        self._rescan(stop_agent, with_mappings)
        if self.undo:
            self.undo.observe()

    def _rescan(self, stop_agent: StopAgent | None, with_mappings: bool) -> None:
        assert self.current
        plan, tracker = self.current
        before = self._scanner.tree
        tree = self._scanner.rescan(plan.closed, with_mappings=with_mappings)
        if tree is before:
            return
        if stop_agent and self.in_turn and self._take_over_installs(tree, stop_agent):
            tree = self._scanner.rescan(plan.closed)
            tree.changed = tree.entries.differing(before.entries)
        changes = tracker.advance(tree, {""} if plan.read_only else plan.out_of_reach(tree))
        # Under `serve`, one turn can end while another goes on.
        is_any_turn = self.in_turn or bool(self.undo and self.undo.is_in_turn)
        is_agents_work = is_any_turn and not plan.read_only
        if not is_agents_work:
            # A dependency folder or repository that appears now is the host's, and needs a mount.
            new_names = {p.rpartition("/")[2] for p in tree.changed if p not in before.entries}
            self.is_stale |= bool(tracker.new_whole_folders) or ".git" in new_names
            changes = [
                replace(change, reason=f"{change.reason} (between turns)")
                for change in filter(matters_between_turns, changes)
            ]
        self._record(changes, since=before)
        if is_agents_work:
            root, limit = self._scanner.root, stray_masks.MAX_BYTES
            stray_masks.tell_of_stray_masks(
                self._reporter,
                (change.path for change in changes),
                lambda path: nofollow.read_file(root / path, limit),
            )

    def _take_over_installs(self, tree: Tree, stop_agent: StopAgent) -> bool:
        """Move what the agent installed out of the user's folder. Says whether there was any.

        The agent is stopped first, or a process inside such a folder would move along with it.
        """
        assert self.current
        plan, tracker = self.current
        out_of_reach, root = plan.out_of_reach(tree), self._scanner.root
        installed = {
            path: root / path
            for path in tracker.appeared_in(tree)
            if may_be_taken_over(path)
            and within(path, out_of_reach) is None
            and is_installed(str(root / path))
        }
        if not (installed and stop_agent()):
            return False
        self.dependencies.take_over(installed)
        return True

    def _record(self, changes: Sequence[Change], since: Tree | None = None) -> None:
        assert self.current
        self.ledger.add(changes, self.current.plan, self.current.tracker.baseline, since)

    def _histories(self) -> dict[str, Path]:
        filled = (d for d in self.repositories.directories if d.is_filled)
        return {directory.path: directory.history.folder for directory in filled}

    def _drop_plan(self) -> None:
        if self.current:
            plan, self.current = self.current.plan, None
            plan.close()
