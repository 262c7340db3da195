"""One command of `exec`, as the work of a turn."""

from collections.abc import Awaitable, Callable, Sequence

from ..channel.streams import Exit, Process
from ..errors import TurnTimeout
from ..records import Json, TurnResult
from ..report.missing_commands import MissingCommands
from ..report.waits import waiting
from ..sandbox.lifecycle import Sandbox


class Command:
    """Implements `Work`. `attend` carries the process's input and output until it exits.

    It also shows that output to `missing`.
    """

    noun = "command"
    grace = 0.0  # a command has no protocol by which to ask it to stop

    def __init__(
        self,
        sandbox: Sandbox,
        argv: Sequence[str],
        attend: Callable[[Process], Awaitable[Exit]],
        missing: MissingCommands | None = None,
    ) -> None:
        self._sandbox, self._argv, self._attend = sandbox, argv, attend
        self.result = TurnResult(sandbox.reporter.run_id)
        self.missing = missing or MissingCommands()
        self.exit: Exit | None = None

    @property
    def can_continue(self) -> bool:
        return self._sandbox.running

    async def perform(self) -> None:
        await self._run(await self._sandbox.spawn(self._argv))

    async def linger(self) -> None:
        """`attend` has read the output to its end."""

    async def ask_to_stop(self) -> None:
        """Never called, since `grace` is zero."""

    async def kill(self) -> None:
        await self._sandbox.halt()

    async def finish(self) -> None:
        """The output went straight to the caller, so there is nothing to add to `result`."""

    def outcome(self, error_code: str | None) -> Json:
        if error_code == "timeout":
            return {"exit_status": TurnTimeout.exit_status}
        return {"exit_status": self.exit.status if self.exit else None}

    async def _run(self, process: Process) -> None:
        with waiting(""):  # The terminal is the command's now.
            self.exit = await self._attend(process)
