"""The one turn runner, under `run`, `exec`, `serve` and Hermes.

`turn.py` takes a single turn through its states. This module keeps what the turns of one sandbox
share: the workspace's baseline, and the changes that were found but not yet reported.

    turn = await runner.prepare()           # None: replace the container, and prepare again
    result = await runner.run(turn, work)   # however it ends, its changes are reported

Under `serve` several sessions work in one container, so turns overlap. The workspace has only one
baseline, so each start and each end of a turn collects what has changed so far. The next report
takes all of that, and no change falls between two reports.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, replace

from ..errors import AgentError, SandboxError
from ..files.changes.merge import merge_changes
from ..records import Change, Denial, RefChange, TurnResult, Undoable
from ..report.notices import turn_notice
from ..report.work_done import lost_history_notice, redacted
from ..sandbox.lifecycle import Sandbox
from .turn import Turn, Work
from .uninterrupted import run_to_completion


def still_changing() -> AgentError:
    """The error for a container that is out of date as soon as it has been replaced."""
    message = (
        "Hidden or protected files keep changing in the workspace, "
        "and each change needs a new container."
    )
    return AgentError("sandbox_stale", message, "Try again; nothing has been run.")


def _work_lost() -> AgentError:
    message = "The container ended before its changes came back. Your files are as they were."
    return AgentError("work_lost", message, "Run it again.")


class TurnRunner:
    """Runs the turns of one sandbox, through any number of its containers."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._reporter = sandbox, sandbox.reporter
        self._turns: set[Turn] = set()  # those that have started and are not yet reported
        self._idle = asyncio.Event()
        self._idle.set()
        self._workspace_lock = asyncio.Lock()  # one scan or transfer at a time
        self._unreported: list[Change] = []
        self._unreported_failure: SandboxError | None = None
        self._made_final_report = False

    @property
    def busy(self) -> bool:
        """Whether a turn is running, or its changes are still being collected."""
        return bool(self._turns)

    async def until_idle(self) -> None:
        await self._idle.wait()

    async def prepare(self) -> Turn | None:
        """Take the baseline of the next report. None if the container must be replaced first.

        Where turns overlap, wait for nothing between this and `run`. Another turn that ended
        meanwhile would close the baseline, and this one's work would count as the user's.
        """
        sandbox = self._sandbox
        async with self._workspace_lock:
            if not sandbox.running:
                return None
            try:
                if self._turns:
                    await run_to_completion(self._collect())
                is_current = await sandbox.begin_turn()
            except AgentError:
                if sandbox.running:
                    raise
                return None
        return Turn() if is_current else None

    async def replace_and_prepare(self, start: Callable[[], Awaitable[object]]) -> Turn:
        """For when `prepare` has refused. One new container is tried, and no more."""
        await start()
        if turn := await self.prepare():
            return turn
        raise still_changing()

    async def run(
        self, turn: Turn, work: Work, *, timeout: float | None, final: bool = False
    ) -> TurnResult:
        """Run the work and report on it. An error carries the report as its `result`.

        A `final` turn kills every process before the report, so that nothing changes behind it.
        """
        self._turns.add(turn)
        self._idle.clear()
        self._sandbox.hosts.begin_turn()
        self._made_final_report = final
        failure: SandboxError | None = None

        async def report(work: Work, error: BaseException | None) -> SandboxError | None:
            nonlocal failure
            failure = await self._report(turn, final, work, error)
            return failure

        try:
            await turn.go_through(work, timeout, report)
        except BaseException as error:
            # Only one error can be raised, and the work's own or a signal comes first.
            if failure and failure is not error:
                self._reporter.tell(str(failure))
            raise
        finally:
            self._forget(turn)
        return work.result

    async def stand_by(self) -> None:
        """Call when a start or `prepare` is followed by no turn, as when the user has yet to type.

        What the user edits from now on is not taken for the agent's work, nor undone with it.
        """
        async with self._workspace_lock:
            recorder = self._sandbox.undo
            if self._turns or not (recorder and recorder.is_in_turn):
                return
            if self._sandbox.copied:
                await self._conclude([], known=True)  # The user's edits never get into a record.
            else:
                with contextlib.suppress(SandboxError):
                    await run_to_completion(self._report_outside_a_turn())

    async def release_container(self) -> None:
        """Call before the container is replaced: a copied workspace's work exists only in it."""
        await self.until_idle()
        sandbox = self._sandbox
        if sandbox.running and sandbox.copied:
            async with self._workspace_lock:
                with contextlib.suppress(SandboxError):
                    # This also brings back what was written since the last report.
                    await sandbox.workspace.begin_turn(sandbox.channel)

    async def report_late_changes(self) -> None:
        """Call last. An agent can plant a file in its handshake, or after the last report."""
        sandbox = self._sandbox
        if self._made_final_report:
            return
        known = False
        if sandbox.running or not sandbox.copied:
            with contextlib.suppress(SandboxError):
                await sandbox.workspace.begin_turn(sandbox.channel)
            await sandbox.halt()
            with contextlib.suppress(SandboxError):
                known = await self._collect()
        changes, failure = self._take_unreported()
        undo = await self._conclude(changes, known)
        self._tell_outside_a_turn(changes, self._reporter.take_denials(), undo)
        if failure:
            self._reporter.tell(str(failure))

    async def _report(
        self, turn: Turn, final: bool, work: Work, error: BaseException | None
    ) -> SandboxError | None:
        """Complete the work's result. Returns what went wrong with bringing its changes back."""
        sandbox, result = self._sandbox, work.result
        async with self._workspace_lock:
            if self._turns == {turn}:
                await sandbox.hosts.end_turn()
            known, failure = False, None
            try:
                if final or not work.can_continue:
                    await sandbox.halt()
                known = await self._collect()
                if self._turns - {turn} and work.can_continue:
                    await sandbox.workspace.begin_turn(sandbox.channel)
            except SandboxError as problem:
                failure = problem
            self._forget(turn)
            changes, earlier_failure = self._take_unreported()
            undo = await self._conclude(changes, known)
        failure = failure or earlier_failure
        if not (known or error or failure) and self._work_is_in_the_container():
            failure = _work_lost()

        result.changes = changes if known else None
        result.refs = self._take_refs()
        # A run's id alone names its latest turn, and after a final one no other can come.
        result.undo = replace(undo, turn=self._reporter.run_id) if undo and final else undo
        result.denials = self._reporter.take_denials()
        # What was flagged earlier is named even if this turn's own changes are unknown.
        notices = (
            turn_notice(changes, result.denials, self._reporter.run_id),
            self._lost_history(result.refs),
            sandbox.workspace.notice(),
            self._reporter.redactor.redact(work.missing.notice(sandbox.settings.profile.image)),
            work.missing.ports_notice(sandbox.settings.network.publish),
        )
        result.notice = "\n".join(filter(None, notices))
        cause = error or failure
        if isinstance(cause, SandboxError):
            cause.result = result
        code = getattr(cause, "code", "interrupted") if cause else None
        self._reporter.event("outcome", **work.outcome(code))
        return failure

    async def _collect(self) -> bool:
        """Add what changed since the baseline to the unreported changes. False if it is unknown."""
        sandbox = self._sandbox
        if not sandbox.running:
            await sandbox.halt()  # a container that we cannot reach may still be writing
        changes = await sandbox.end_turn()
        for change in changes or ():
            self._reporter.event("change", **vars(change))
        self._unreported = merge_changes(self._unreported, changes or ())
        self._unreported_failure = sandbox.workspace.failure() or self._unreported_failure
        return changes is not None

    async def _report_outside_a_turn(self) -> None:
        """The changes also stay for the next report, but a kill must not leave a flag untold."""
        known = await self._collect()
        undo = await self._conclude(self._unreported, known)
        self._tell_outside_a_turn(self._unreported, [], undo)

    def _tell_outside_a_turn(
        self, changes: list[Change], denials: Sequence[Denial], undo: Undoable | None
    ) -> None:
        notices = (
            turn_notice(changes, denials, self._reporter.run_id),
            self._lost_history(self._take_refs(), undo),
        )
        for notice in filter(None, notices):
            self._reporter.tell(notice)

    async def _conclude(self, changes: list[Change], known: bool) -> Undoable | None:
        """Ends the record for `undo`, unless another turn is still adding to it."""
        recorder = self._sandbox.undo
        if recorder is None:
            return None
        # In a mounted folder, changes that are not known now may still be found later.
        is_complete = known or self._sandbox.copied
        return await asyncio.to_thread(
            recorder.conclude, changes, others_go_on=bool(self._turns), is_complete=is_complete
        )

    def _take_refs(self) -> list[RefChange]:
        taken = self._sandbox.workspace.take_ref_changes()
        refs = [redacted(ref, self._reporter.redactor) for ref in taken]
        for ref in refs:
            self._reporter.event("ref", **asdict(ref))
        return refs

    def _lost_history(self, refs: list[RefChange], undo: Undoable | None = None) -> str:
        is_on_the_host = self._sandbox.settings.workspace.mode == "direct"
        return lost_history_notice(refs, undo) if is_on_the_host else ""

    def _take_unreported(self) -> tuple[list[Change], SandboxError | None]:
        changes, failure = self._unreported, self._unreported_failure
        self._unreported, self._unreported_failure = [], None
        return changes, failure

    def _work_is_in_the_container(self) -> bool:
        return self._sandbox.copied and self._sandbox.settings.workspace.mode != "readonly"

    def _forget(self, turn: Turn) -> None:
        self._turns.discard(turn)
        if not self._turns:
            self._idle.set()
