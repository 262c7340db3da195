"""The user's own folder, mounted into the container: modes `direct` and `readonly`.

This is its face to the event loop. What blocks is in `steps.py`, and is handed to a thread.
Cancelling a coroutine does not stop its thread, so the threads take `_busy` in turn. The event loop
never waits for that lock.
"""

import asyncio
import threading
from collections.abc import Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path

from ...channel.host import Channel
from ...config.workspace import WorkspaceSettings
from ...errors import AgentError, SandboxError, UsageError
from ...records import Change, Denial, RefChange
from ...report.reporter import Reporter
from ...report.waits import waiting
from .. import start_clock
from ..git.environment import git_environment
from ..location import owner_of
from ..scan.scanner import WorkspaceScanner
from ..workspace import Layout
from . import notices
from .briefing import briefing
from .lost_mounts import watch_mounts
from .plan import Plan
from .polling import Poller
from .recovery import HEARTBEAT_SECONDS
from .steps import Steps, StopAgent
from .verification import verify

_STOP_SECONDS = 10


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
        read_folder: bool = False,
    ) -> None:
        self.root = root
        self._reporter, self._users_env = reporter, users_env
        self._scanner = WorkspaceScanner(settings, root, config_file, follows=True)
        self._steps = Steps(self._scanner, reporter, read_folder=read_folder)
        self._repositories, self._ledger = self._steps.repositories, self._steps.ledger
        self.undo, self._dependencies = self._steps.undo, self._steps.dependencies
        self._open_turns = 0  # those begun since the last one ended; `serve` can have several
        self._busy = threading.Lock()
        self._closed = False
        self._stopped_the_agent = False
        self._following = Poller(self._follow_host)
        self._heartbeat: asyncio.TimerHandle | None = None
        self._preparing: asyncio.Future[None] | None = None

    async def lay_out(self) -> Layout:
        owner = owner_of(self.root)
        self._following.stop()
        plan = await asyncio.to_thread(self._make_plan, owner)
        self._stopped_the_agent = False
        notices.tell_of_scan(self._reporter, self._scanner, plan.tree)
        self._preparing = asyncio.ensure_future(asyncio.to_thread(self._while_starting, plan))
        self._dependencies.start_filling()
        mounts = [plan.mounts[target].mount for target in sorted(plan.mounts)]
        return Layout(mounts, owner, self._environment(plan))

    async def enter(self, channel: Channel) -> None:
        assert self._steps.current and self._preparing
        plan = self._steps.current.plan
        # This comes first, as a folder that is still being filled could fail the verification.
        with start_clock.stopped():
            await self._preparing
        await self._dependencies.until_filled()
        with waiting("Checking the mounts"):
            await verify(plan, channel)
        await watch_mounts(
            channel,
            self.root,
            self._reporter,
            hidden=plan.masked_paths(),
            protected=plan.protected_paths(),
            in_turn=lambda: self._steps.in_turn,
            is_expected=lambda: self._stopped_the_agent,
        )
        await self._dependencies.enter(channel)
        self._ledger.report_is_owed = True  # An agent can write as early as its handshake.
        self._beat()
        notices.tell_of_failed_checkpoint(self._reporter, self._ledger.checkpoint)

    async def begin_turn(self, channel: Channel) -> bool:
        is_current = await asyncio.to_thread(self._begin)
        if not is_current:
            return False
        await self._dependencies.follow_host(channel)
        self._open_turns += 1
        if self._repositories.directories:
            self._following.start()
        return True

    async def end_turn(self, channel: Channel | None) -> list[Change] | None:
        self._following.stop()
        is_alone, self._open_turns = self._open_turns <= 1, 0
        try:
            if await asyncio.to_thread(self._deliver_git_work):
                await self._stop_the_agent(channel)
            await asyncio.to_thread(self._end, self._stopper(channel) if is_alone else None)
        except (UsageError, OSError) as error:
            self._steps.is_stale = True
            self._reporter.tell(
                f"What this turn changed is not known, so check before you run anything. {error}"
            )
            return None
        changes = self._ledger.take_report()
        notices.tell_of_failed_checkpoint(self._reporter, self._ledger.checkpoint)
        return changes

    def take_ref_changes(self) -> list[RefChange]:
        return self._repositories.take_ref_changes()

    def refusal(self, path: str, *, write: bool) -> Denial | None:
        return self._scanner.refusal(path, write=write)

    def briefing(self) -> str:
        of_files = briefing(self._scanner, read_only=self._steps.read_only)
        return "\n".join(filter(None, (of_files, self._repositories.briefing())))

    def notice(self) -> str:
        return self._repositories.notice()

    def failure(self) -> SandboxError | None:
        """Only git work can fail to come back. The files are in the user's folder already."""
        return self._repositories.failure()

    async def leave(self) -> None:
        """What the agent wrote is in the user's folder, or is kept on purpose."""

    def close(self) -> None:
        self._closed = True
        self._repositories.stop()
        self._dependencies.close()
        self._following.stop()
        if self._heartbeat:
            self._heartbeat.cancel()
        if self._busy.acquire(blocking=False):
            try:
                self._steps.close()
            finally:
                self._busy.release()
        else:
            # A cancelled call is still scanning. To wait for it here would stall every other
            # sandbox on this event loop, so another thread waits.
            threading.Thread(target=self._release_when_idle, name="workspace-close").start()

    # These run in a thread.

    def _make_plan(self, owner: tuple[int, int]) -> Plan:
        with self._busy:
            if self._closed:
                raise asyncio.CancelledError  # Only a cancelled start gets here so late.
            return self._steps.make_plan(owner)

    def _while_starting(self, plan: Plan) -> None:
        with self._busy, waiting("Preparing git and undo"):
            self._steps.while_starting(plan)

    def _begin(self) -> bool:
        with self._busy:
            return self._steps.begin_turn()

    def _follow_host(self) -> None:
        with self._busy:
            self._steps.follow_host()

    def _deliver_git_work(self) -> bool:
        with self._busy:
            return self._steps.deliver_git_work()

    def _end(self, stop_agent: StopAgent | None) -> None:
        with self._busy:
            self._steps.end_turn(stop_agent)

    def _release_when_idle(self) -> None:
        with self._busy:
            self._steps.close()

    # The remaining methods need no lock.

    async def _stop_the_agent(self, channel: Channel | None) -> None:
        self._steps.is_stale = self._stopped_the_agent = True
        if channel:
            with suppress(AgentError):  # The container has then ended by itself.
                await channel.kill_all()

    def _stopper(self, channel: Channel | None) -> StopAgent:
        """`_stop_the_agent`, for a step that runs in a thread."""
        loop = asyncio.get_running_loop()

        def stop_agent() -> bool:
            # The loop may be closed by now, or the turn's task cancelled.
            with suppress(RuntimeError, TimeoutError, CancelledError):
                stopping = asyncio.run_coroutine_threadsafe(self._stop_the_agent(channel), loop)
                stopping.result(_STOP_SECONDS)
                return True
            return False

        return stop_agent

    def _beat(self) -> None:
        """Keep the checkpoint's time fresh, so that the next run can tell when we died."""
        if self._heartbeat:
            self._heartbeat.cancel()
        self._ledger.checkpoint.note_alive()
        self._heartbeat = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self._beat)

    def _environment(self, plan: Plan) -> dict[str, str]:
        # Our mounts may belong to another user than the container's, and git would refuse them.
        env = git_environment({"safe.directory": "*"}, self._users_env)
        # Ordinary runs of Python then write no bytecode, so a flagged .pyc is a planted one.
        if "PYTHONDONTWRITEBYTECODE" not in self._users_env:
            env["PYTHONDONTWRITEBYTECODE"] = "1"
        if plan.git_template:
            env["GIT_TEMPLATE_DIR"] = plan.git_template
        return env
