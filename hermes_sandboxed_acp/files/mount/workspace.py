"""The user's folder, mounted: modes `direct` and `readonly`."""

import asyncio
import threading
from dataclasses import replace
from pathlib import Path

from ...channel.guest_code import guest_source
from ...channel.host import Channel
from ...config.schema import Settings
from ...errors import SandboxError, UsageError
from ...policy.files.host_executable import BYTECODE
from ...records import Change, Denial
from ...report.reporter import Reporter
from ..changes.merge import merge_changes
from ..location import owner_of
from ..scan.scanner import UNSCANNED, WorkspaceScanner, listing
from ..workspace import Layout
from .plan import Plan
from .private_folders import PrivateFolder
from .tracker import Tracker
from .verification import verify

_NAMED = 5
_MAX_SEEDS = 20


class MountedWorkspace:
    def __init__(self, settings: Settings, root: Path, reporter: Reporter) -> None:
        self.root = root
        self._settings, self._reporter = settings, reporter
        self._scanner = WorkspaceScanner(settings, root)
        self._current: tuple[Plan, Tracker] | None = None
        self._unreported: list[Change] = []
        self._in_turn = (
            True  # whatever happens between the first scan and the first prompt is the agent's
        )
        self._stale = False
        self._history: asyncio.Future[list[str]] | None = None
        self._busy = threading.Lock()  # a cancelled call's thread runs on

    async def lay_out(self) -> Layout:
        owner = owner_of(self.root)
        plan = await asyncio.to_thread(self._plan, owner)
        self._warn(plan)
        if plan.views and plan.tree.hidden:  # while the container starts
            self._history = asyncio.ensure_future(asyncio.to_thread(self._search_history, plan))
        users_own = self._settings.environment.env.get("GIT_CONFIG_COUNT", "")
        first = int(users_own) if users_own.isdecimal() else 0
        env = {"GIT_CONFIG_COUNT": str(first + len(plan.git_settings))}
        for index, (key, value) in enumerate(plan.git_settings.items(), first):
            env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        if (
            "PYTHONDONTWRITEBYTECODE" not in self._settings.environment.env
        ):  # so that only a planted .pyc gets flagged
            env["PYTHONDONTWRITEBYTECODE"] = "1"
        return Layout([plan.mounts[target].mount for target in sorted(plan.mounts)], owner, env)

    async def enter(self, channel: Channel) -> None:
        assert self._current
        plan = self._current[0]
        await verify(plan, channel)
        if plan.seeds:
            copies = [(source, str(self.root / path)) for path, source in plan.seeds.items()]
            await channel.call(
                guest_source("seed_folders.py"), copies, timeout=self._settings.turns.start_timeout
            )
            for path in plan.seeds:
                PrivateFolder(self.root, path).note_copied()
        history, self._history = self._history, None
        if history and (held := await history):
            self._reporter.tell(
                f"Hidden, but git history still holds it and the agent can read it there: {listing(held, _NAMED)}. "
                "Change the secret, or add .git to `workspace.hide`."
            )
        for view in plan.views:
            if view.problem:
                self._reporter.tell(
                    f"{view.path} could not be checked for hidden files: {view.problem}."
                )

    async def begin_turn(self, channel: Channel) -> bool:
        return await asyncio.to_thread(self._begin)

    async def end_turn(self, channel: Channel | None) -> list[Change] | None:
        try:
            return await asyncio.to_thread(self._end)
        except (UsageError, OSError) as error:
            self._stale = True
            self._reporter.tell(
                f"What this turn changed is not known, so check before you run anything. {error}"
            )
            return None

    def refusal(self, path: str, *, write: bool) -> Denial | None:
        return self._scanner.refusal(path, write=write)

    def briefing(self) -> str:
        return self._scanner.briefing()

    def notice(self) -> str:
        return ""

    def failure(self) -> SandboxError | None:
        return None

    def close(self) -> None:
        with self._busy:
            self._drop_plan()

    def _plan(self, owner: tuple[int, int]) -> Plan:
        with self._busy:
            if self._current:
                self._catch_up()
                self._drop_plan()
            self._scanner.scan()
            plan = Plan(self._scanner, owner, read_only=self._settings.workspace.mode == "readonly")
            self._current, self._stale = (plan, Tracker(self._scanner, plan.writable_git)), False
            return plan

    def _begin(self) -> bool:
        with self._busy:
            assert self._current
            plan, tracker = self._current
            self._catch_up()
            tree = self._scanner.tree
            refreshed = [view.refresh(tree.hidden) for view in plan.views]
            if any(refreshed):
                self._scanner.read_git_config(tree)
            self._stale = self._stale or not plan.covers(tree, tracker.new_dependencies)
            self._in_turn |= not self._stale
            return not self._stale

    def _end(self) -> list[Change]:
        with self._busy:
            if self._current and not self._current[0].read_only:
                self._catch_up()
            changes, self._unreported, self._in_turn = self._unreported, [], False
            return changes

    def _catch_up(self) -> None:
        assert self._current
        plan, tracker = self._current
        before = self._scanner.tree
        tree = self._scanner.rescan(plan.closed)
        changes = tracker.advance(
            tree, () if tree is before else {""} if plan.read_only else plan.out_of_reach(tree)
        )
        if tree is not before and (plan.read_only or not self._in_turn):
            # A dependency folder or repository that appears now is the host's, and needs its mount.
            new = tree.entries.keys() - before.entries.keys()
            self._stale |= bool(tracker.new_units) or any(
                path.rpartition("/")[2] == ".git" for path in new
            )
            # Between turns the user edits too, so only what the host may run is worth their attention.
            changes = [
                replace(c, reason=f"{c.reason} (between turns)")
                for c in changes
                if _worth_carrying(c)
            ]
        elif tree is not before:
            for path in sorted(tracker.new_dependencies)[:_MAX_SEEDS]:
                PrivateFolder(self.root, path).note_made_inside(tree.entries[path])
        if changes:
            self._unreported = merge_changes(self._unreported, changes)

    def _search_history(self, plan: Plan) -> list[str]:
        with self._busy:
            if not self._current or self._current[0] is not plan:
                return []
            return [path for view in plan.views for path in view.hidden_in_history()]

    def _warn(self, plan: Plan) -> None:
        tell, tree = self._reporter.tell, plan.tree
        if plan.unverified:
            tell(
                f"Git will not work inside for {listing(plan.unverified, _NAMED)}: no git directory points back to it."
            )
        if unscanned := [path for path, rule in tree.hidden.items() if rule == UNSCANNED]:
            tell(
                f"Hidden, because it is unreadable or too deep to scan for secrets: {listing(unscanned, _NAMED)}."
            )
        if "" in tree.protected:
            tell(
                f"The workspace is read-only, because it is {tree.protected['']}. Work in another checkout."
            )
        if self._settings.workspace.private and not any(
            self._scanner.rules.private(p, True) for p in tree.dependencies
        ):
            tell(
                "`workspace.private` matches no folder. Create the folder first; it may stay empty."
            )

    def _drop_plan(self) -> None:
        if self._current:
            plan, self._current = self._current[0], None
            plan.close()


def _worth_carrying(change: Change) -> bool:
    return (
        change.host_executable and change.change != "deleted" and change.reason != BYTECODE
    )  # which every run of Python on the host writes
