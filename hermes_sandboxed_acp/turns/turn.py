"""The states of one turn, and every transition between them.

A turn is one prompt to an agent, or one command under `exec`. It begins once the workspace's
baseline is taken, and it always ends with a report of what changed:

    READY -> RUNNING -> REPORTING -> DONE
                |           ^
                v           |
           CANCELLING ------+      the work stopped when it was asked to
                |           |
                v           |
             KILLING -------+      it did not, so every process in the container was killed

Three things lead from RUNNING to CANCELLING: the user cancels, the time-out passes, or our own
task is cancelled by a signal. No path leads from RUNNING to DONE but through REPORTING. That is
how a planted file is announced (G4) and the agent's work is kept (G6), however the turn ends.
"""

import asyncio
import enum
from collections.abc import Awaitable, Callable
from typing import Protocol

from ..errors import AgentError, SandboxError, TurnTimeout
from ..records import Json, TurnResult
from ..report.missing_commands import MissingCommands
from .uninterrupted import run_to_completion


class State(enum.Enum):
    READY = enum.auto()
    RUNNING = enum.auto()
    CANCELLING = enum.auto()
    KILLING = enum.auto()
    REPORTING = enum.auto()
    DONE = enum.auto()


_TRANSITIONS = {
    State.READY: {State.RUNNING},
    State.RUNNING: {State.CANCELLING, State.REPORTING},
    State.CANCELLING: {State.KILLING, State.REPORTING},
    State.KILLING: {State.REPORTING},
    State.REPORTING: {State.DONE},
    State.DONE: set(),
}


class Work(Protocol):
    """What a turn runs. This is all that differs between a prompt and a command."""

    noun: str  # what a message to the user calls it
    result: TurnResult
    missing: MissingCommands
    # Seconds that it has to stop by itself after a time-out or a signal. Zero kills it unasked.
    grace: float

    @property
    def can_continue(self) -> bool:
        """Whether the processes in the container are of use to a later turn."""

    async def perform(self) -> None:
        """Return once the agent has answered or the command has exited."""

    async def linger(self) -> None:
        """Wait for output that trails the answer. The time-out no longer applies."""

    async def ask_to_stop(self) -> None:
        """Ask politely. The container is hostile, so this may block or have no effect."""

    async def kill(self) -> None:
        """End every process in the container."""

    async def finish(self) -> None:
        """Stop recording, and complete `result`."""

    def outcome(self, error_code: str | None) -> Json:
        """The fields of the audit log's `outcome` record."""


# Reports on the finished work, given the error that ended it. Returns the report's own error.
Report = Callable[[Work, BaseException | None], Awaitable[SandboxError | None]]


class Turn:
    """One pass through the states above. `TurnRunner.prepare` makes it, and `.run` runs it."""

    def __init__(self) -> None:
        self.state = State.READY
        self.work_ended = asyncio.Event()
        # Holds the seconds of grace that the caller of `cancel` allows.
        self._cancellation: asyncio.Future[float] = asyncio.get_running_loop().create_future()

    def cancel(self, grace: float) -> bool:
        """Ask the work to stop, and kill it after `grace` seconds. False if that is too late."""
        if self.state is not State.RUNNING or self._cancellation.done():
            return False
        self._cancellation.set_result(grace)
        return True

    async def go_through(self, work: Work, timeout: float | None, report: Report) -> None:
        """Go from READY to DONE. Raises the work's error or, if it has none, the report's."""
        self._enter(State.RUNNING)
        try:
            await self._perform(work, timeout)
        except BaseException as error:
            await self._report(work, error, report)
            raise
        if failure := await self._report(work, None, report):
            raise failure

    async def _perform(self, work: Work, timeout: float | None) -> None:
        clock = asyncio.get_running_loop().time
        began = clock()
        performing = asyncio.create_task(work.perform())
        try:
            await self._until_cancelled(performing, timeout)
        except asyncio.CancelledError:
            await run_to_completion(self._stop(work, performing, work.grace))
            raise

        if performing.done():
            performing.result()
            lingering = asyncio.create_task(work.linger())
            try:
                await self._until_cancelled(lingering, None)
            finally:
                lingering.cancel()
        elif self._cancellation.done():
            grace = self._cancellation.result()
            if timeout is not None:
                grace = min(grace, began + timeout - clock())
            if not await run_to_completion(self._stop(work, performing, grace)):
                work.result.stop_reason = "cancelled"
        else:
            await run_to_completion(self._stop(work, performing, work.grace))
            work.result.stop_reason = None  # a late answer does not make it the agent's choice
            message = f"The {work.noun} took more than {timeout:g} s."
            raise TurnTimeout("timeout", message, "Allow more with --timeout.")

    async def _until_cancelled(self, task: asyncio.Task[None], timeout: float | None) -> None:
        either: list[asyncio.Future[None] | asyncio.Future[float]] = [task, self._cancellation]
        await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

    async def _stop(self, work: Work, performing: asyncio.Task[None], grace: float) -> bool:
        """End the work. True if it gave an answer of its own in time."""
        self._enter(State.CANCELLING)
        if grace > 0:
            # The request is a task of its own, because an agent that reads nothing blocks it.
            asking = asyncio.create_task(work.ask_to_stop())
            await asyncio.wait([performing], timeout=grace)
            asking.cancel()
        if performing.done():
            try:
                performing.result()
            except AgentError:
                return False  # many agents answer a cancellation with an error, or exit
            return True
        self._enter(State.KILLING)
        performing.cancel()
        await asyncio.gather(performing, return_exceptions=True)
        await work.kill()
        return False

    async def _report(
        self, work: Work, error: BaseException | None, report: Report
    ) -> SandboxError | None:
        self._enter(State.REPORTING)
        self.work_ended.set()

        async def finish_and_report() -> SandboxError | None:
            await work.finish()
            return await report(work, error)

        try:
            return await run_to_completion(finish_and_report())
        finally:
            self._enter(State.DONE)

    def _enter(self, state: State) -> None:
        if state not in _TRANSITIONS[self.state]:
            raise RuntimeError(f"a turn cannot go from {self.state.name} to {state.name}")
        self.state = state
