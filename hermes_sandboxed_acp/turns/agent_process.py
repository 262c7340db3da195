"""The agent's process behind its guard: how it starts, and why it ended."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ..acp.guard import ClientCallbacks, Guard
from ..approvals.approver import Approver
from ..channel.streams import Exit, Process, Tail
from ..config.loader import shipped_names
from ..errors import AgentError, StartError, TransientStartError, UsageError
from ..report.notices import sign_in_remedy
from ..report.waits import waiting
from ..sandbox.lifecycle import Sandbox
from ..sandbox.retry import retry_start
from .agent_command import agent_command, require_credentials
from .runner import TurnRunner
from .turn import Turn
from .uninterrupted import run_to_completion

T = TypeVar("T")

_STDERR_BYTES = 8192
_STDERR_LINES = 20
_CANNOT_RUN = (126, 127)  # the shell's statuses for a program that is not executable or not there
_WORTH_RETRYING = ("agent_exited", "container_gone", "mount_lost")
_TRY_DOCTOR = (
    "Check its command and credentials; `acp-sandbox doctor --agent NAME` tests the handshake."
)


class AgentProcess:
    """The agent of one sandbox. Each `start` replaces both the container and the process."""

    # These two belong to the present process, and exist from the first `start` on.
    guard: Guard
    ended: asyncio.Task[AgentError]  # gives the reason once the process is gone

    def __init__(self, sandbox: Sandbox, client: ClientCallbacks) -> None:
        self.sandbox, self.client = sandbox, client
        self.settings, self.reporter = sandbox.settings, sandbox.reporter
        self.sign_in_remedy = sign_in_remedy(
            self.settings.profile, self.settings.environment.credentials
        )
        self.runner = TurnRunner(sandbox)
        self._compiled = sandbox.keep_compiled_code()
        sandbox.person.ask = client.ask_now
        # Counts the starts. An ACP session is valid only in the generation that opened it.
        self.generation = 0
        self._approver: Approver | None = None
        self._stderr = Tail(_STDERR_BYTES)

    @property
    def alive(self) -> bool:
        return self.generation > 0 and self.sandbox.running and not self.ended.done()

    async def start(
        self,
        handshake: Callable[[], Awaitable[T]],
        before_spawn: Callable[[], Awaitable[object]] | None = None,
    ) -> T:
        """Start a container and an agent in place of any earlier ones.

        A start that fails for a passing reason is repeated, `handshake` included. That is why
        `handshake` must never send a prompt: the agent could then do its work twice.
        """
        argv = self._command()
        await self.runner.release_container()

        async def attempt() -> T:
            await self.sandbox.launch()
            try:
                if before_spawn:
                    await before_spawn()
                self._watch(await self.sandbox.spawn(agent_command(self.sandbox, argv)))
                with waiting("Starting the agent"):
                    result = await handshake()
                self._compiled.note_started(self.sandbox.channel)
                return result
            except AgentError as error:
                if self.alive:
                    raise
                kind = TransientStartError if error.code in _WORTH_RETRYING else StartError
                raise kind(error.code, error.message, error.remedy) from None

        try:
            return await retry_start(attempt, self.settings.turns.start_timeout)
        except BaseException as error:
            await self.sandbox.stop()
            if isinstance(error, StartError) and error.code == "start_timeout":
                message = error.message + self._end_of_stderr()
                raise StartError(error.code, message, error.remedy) from None
            raise

    async def prepare_turn(self) -> Turn | None:
        """None if the agent must be started again first."""
        turn = await self.runner.prepare() if self.alive else None
        return turn if self.alive else None

    async def while_alive(self, work: Awaitable[T]) -> T:
        """Await `work`, or raise the reason for the agent's end if that comes first."""
        task, ended = asyncio.ensure_future(work), self.ended
        try:
            await asyncio.wait([task, ended], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                # The agent's last response may still be on its way to us.
                await asyncio.wait([task], timeout=0.1)
            if task.done():
                return task.result()
            # Each waiter gets an error of its own, because each attaches its own turn's result.
            reason = ended.result()
            raise AgentError(reason.code, reason.message, reason.remedy)
        finally:
            task.cancel()

    async def kill(self) -> None:
        """Kill the agent and all that it started. The container stays, for its changes."""
        await self.sandbox.halt()
        await asyncio.wait([self.ended])

    async def close(self) -> None:
        """Report what no turn has reported, then remove the container."""
        try:
            if self.generation:
                await run_to_completion(self.runner.report_late_changes())
        finally:
            await self.sandbox.close()
            if self.generation:
                await self.ended
            if self._approver:
                await self._approver.close()

    def _command(self) -> list[str]:
        """The profile's part of the command line. Raises if it could not sign in."""
        profile = self.settings.profile
        if not profile.command:
            remedy = (
                f"Choose one with --agent ({', '.join(shipped_names())}), "
                "or give --image IMAGE and `-- COMMAND`."
            )
            raise UsageError("no_agent", "No agent was chosen.", remedy)
        require_credentials(self.sandbox)
        return [*profile.command, *profile.args]

    def _watch(self, process: Process) -> None:
        """Put a guard on the new process. Nothing else ever reads or writes its stdio."""
        sandbox, settings = self.sandbox, self.settings
        view = sandbox.view
        self._approver = self._approver or Approver(
            settings.permissions,
            view.start,
            # The view is made anew with each container, and the approver outlives them.
            lambda path, *, write: sandbox.view.refusal(path, write=write),
            self.reporter,
            sandbox.environ,
            settings.network.ca_bundle,
            sandbox.person,
        )
        self.guard = Guard(
            process.stdio,
            self.client,
            settings=settings.acp,
            network=settings.network,
            sign_in_remedy=self.sign_in_remedy,
            sync_logins=sandbox.logins.sync,
            channel=sandbox.channel,
            view=view,
            env=sandbox.env,
            approver=self._approver,
            reporter=self.reporter,
        )
        self._stderr = Tail(_STDERR_BYTES)
        self.generation += 1
        self.ended = asyncio.create_task(self._serve_until_exit(process, self.guard))

    async def _serve_until_exit(self, process: Process, guard: Guard) -> AgentError:
        stderr = asyncio.create_task(self._stderr.follow(process.stderr))
        try:
            await guard.run()
            async with asyncio.timeout(5):
                ending = await process.wait()
                await stderr
            return self._explain(ending)
        except AgentError as error:
            return error
        except TimeoutError:
            message = f"The agent closed its output.{self._end_of_stderr()}"
            return AgentError("agent_exited", message, _TRY_DOCTOR)
        except Exception as error:
            # A front's callback failed, or a hostile message found a bug. Either ends the agent,
            # because a guard that has stopped halfway must not be relied on.
            message = f"A message from the agent could not be handled: {error!r}."
            return AgentError("internal_error", message)
        finally:
            stderr.cancel()
            process.close()

    def _explain(self, ending: Exit) -> AgentError:
        stderr = self._end_of_stderr()
        if ending.out_of_memory:
            limit = self.settings.container.limits.memory >> 20
            message = f"The agent ran out of memory (the limit is {limit} MiB).{stderr}"
            return AgentError("out_of_memory", message, "Raise limits.memory in the config.")
        if ending.status in _CANNOT_RUN and self._stderr.data.startswith(b"cannot run "):
            program = self.settings.profile.command[0]
            message = f"The image has no program {program} that it can run.{stderr}"
            remedy = (
                "The command runs inside the container, "
                "so it must name a program of the image, not of the host."
            )
            return AgentError("command_missing", message, remedy)
        message = f"The agent exited with status {ending.status}.{stderr}"
        return AgentError("agent_exited", message, _TRY_DOCTOR)

    def _end_of_stderr(self) -> str:
        """A sentence to add to an error message, or nothing if the agent wrote nothing."""
        text = self._stderr.text()
        if self._stderr.cut:
            # The first line may be the end of a secret, which redaction would not recognise.
            text = text.partition("\n")[2]
        lines = self.reporter.redactor.redact(text).strip().splitlines()[-_STDERR_LINES:]
        if not lines:
            return ""
        return " Its last lines on stderr:\n" + "\n".join(f"  {line}" for line in lines)
