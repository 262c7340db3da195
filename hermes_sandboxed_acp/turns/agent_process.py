"""The agent's process behind its guard, and what happens around each of its turns. Every front comes through here."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from ..acp.guard import ClientCallbacks, Guard
from ..acp.turn_recorder import Turn
from ..approvals.approver import Approver
from ..channel.streams import Exit, Process, Tail
from ..config.loader import shipped_names
from ..errors import AgentError, SandboxError, StartError, TransientStartError, UsageError
from ..records import Change, Json
from ..report.notices import sign_in_remedy, turn_notice
from ..sandbox.lifecycle import Sandbox, retry_start

T = TypeVar("T")

_STDERR_LINES = 20
_CANNOT_RUN = (126, 127)
_TRY_DOCTOR = (
    "Check its command and credentials; `acp-sandbox doctor --agent NAME` tests the handshake."
)


class Agent:
    guard: Guard
    ended: asyncio.Task[AgentError]  # why the present process is gone, once it is

    def __init__(self, sandbox: Sandbox, front: ClientCallbacks) -> None:
        self.sandbox, self.front = sandbox, front
        self.settings, self.reporter = sandbox.settings, sandbox.reporter
        self.generation = 0  # a session lives as long as this stays the same
        self._approver: Approver | None = None
        self._stderr = Tail(8192)
        self._bookkeeping = asyncio.Lock()
        self._unreported: list[Change] = []

    @property
    def alive(self) -> bool:
        return self.generation > 0 and self.sandbox.running and not self.ended.done()

    async def start(
        self,
        handshake: Callable[[], Awaitable[T]],
        prepare: Callable[[], Awaitable[None]] | None = None,
    ) -> T:
        """Start a container and an agent in place of any earlier ones. No prompt may be sent in `handshake`."""
        argv = self._command()

        async def attempt() -> T:
            await self.sandbox.launch()
            try:
                if prepare:
                    await prepare()
                self._watch(await self.sandbox.spawn([*argv, *self._credential_flags()]))
                return await handshake()
            except AgentError as error:
                if self.alive:
                    raise
                passing = error.code in ("agent_exited", "container_gone")
                raise (TransientStartError if passing else StartError)(
                    error.code, error.message, error.remedy
                ) from None

        try:
            return await retry_start(attempt, self.settings.turns.start_timeout)
        except BaseException as error:
            await self.sandbox.stop()
            if isinstance(error, StartError) and error.code == "start_timeout":
                raise StartError(
                    error.code, error.message + self._last_words(), error.remedy
                ) from None
            raise

    async def while_alive(self, work: Awaitable[T]) -> T:
        """Raises the reason for the agent's end, should that come first."""
        task, ended = asyncio.ensure_future(work), self.ended
        try:
            await asyncio.wait([task, ended], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                await asyncio.wait(
                    [task], timeout=0.1
                )  # its last response may still be on the way to us
            if task.done():
                return task.result()
            reason = ended.result()
            raise AgentError(reason.code, reason.message, reason.remedy)
        finally:
            task.cancel()

    async def ready_for_turn(self) -> bool:
        """Take the baseline of the next change report. False if the container must be replaced first."""
        async with self._bookkeeping:
            if not self.alive:
                return False
            try:
                if self.guard.turns:
                    self._unreported += await self.sandbox.changes() or ()
                return await self.sandbox.workspace.begin_turn(self.sandbox.channel)
            except AgentError:
                if self.alive:
                    raise
                return False

    @contextlib.asynccontextmanager
    async def turn(
        self,
        session: str,
        prompt: bytes,
        *,
        on_update: Callable[[Json], None] | None = None,
        final: bool = False,
    ) -> AsyncIterator[Turn]:
        """Surrounds one prompt, after `ready_for_turn`. However it ends, its changes and denials are reported."""
        guard, turn = self.guard, Turn(self.reporter, on_update)
        guard.turns[session] = turn
        self.reporter.event("prompt", sha256=hashlib.sha256(prompt).hexdigest(), bytes=len(prompt))
        failure: BaseException | None = None
        try:
            yield turn
            if self.settings.turns.trailing_text:
                with contextlib.suppress(
                    AgentError
                ):  # the turn is complete, whatever the agent does next
                    await self.while_alive(turn.wait_for_silence(self.settings.turns.trailing_text))
        except BaseException as error:
            failure = error
            raise
        finally:
            del guard.turns[session]
            await self._report(turn, failure, final=final or not self.alive)

    async def end(self) -> None:
        """Kill it, with all that it started."""
        await self.sandbox.halt()
        await asyncio.wait([self.ended])

    async def close(self, *, after_final_turn: bool = False) -> None:
        try:
            if (
                self.generation
                and not after_final_turn
                and (self.sandbox.running or not self.sandbox.copied)
            ):
                await self._report_late_changes()
        finally:
            await self.sandbox.close()
            if self.generation:
                await self.ended
            if self._approver:
                await self._approver.close()

    async def _report(self, turn: Turn, failure: BaseException | None, *, final: bool) -> None:
        result, workspace = turn.finish(), self.sandbox.workspace
        try:
            async with self._bookkeeping:
                result.changes = await self.sandbox.changes(final=final)
                if failure is None:
                    self.sandbox.check_work_came_back(result.changes)
                if result.changes is not None and self._unreported:
                    earlier, self._unreported = self._unreported, []
                    result.changes = list(
                        {change.path: change for change in (*result.changes, *earlier)}.values()
                    )
                if self.guard.turns and self.alive:
                    await workspace.begin_turn(self.sandbox.channel)
        except SandboxError as error:
            if failure is None:
                failure = error
                raise
            self.reporter.tell(str(error))
        finally:
            result.denials = self.reporter.take_denials()
            result.notice = "\n".join(
                filter(None, (turn_notice(result.changes, result.denials), workspace.notice()))
            )
            if isinstance(failure, SandboxError):
                failure.result = result
            code = getattr(failure, "code", "interrupted") if failure else None
            self.reporter.event(
                "outcome", stop_reason=result.stop_reason, error=code, usage=result.usage
            )

    async def _report_late_changes(self) -> None:
        """An agent can plant a file in its handshake, or from the background after the last report."""
        with contextlib.suppress(SandboxError):
            await self.sandbox.workspace.begin_turn(self.sandbox.channel)
        with contextlib.suppress(SandboxError):
            if notice := turn_notice(
                await self.sandbox.changes(final=True), self.reporter.take_denials()
            ):
                self.reporter.tell(notice)

    def _command(self) -> list[str]:
        settings, environ = self.settings, self.sandbox.environ
        if not settings.profile.command:
            remedy = f"Choose one with --agent ({', '.join(shipped_names())}), or give --image IMAGE and `-- COMMAND`."
            raise UsageError("no_agent", "No agent was chosen.", remedy)
        required = [
            credential.env for credential in settings.environment.credentials if credential.required
        ]
        if (
            required
            and not any(environ.get(name) for name in required)
            and not self.sandbox.logins.present()
        ):
            raise StartError(
                "no_credentials",
                f"{settings.profile.agent} has no credentials.",
                sign_in_remedy(settings),
            )
        return [
            *settings.profile.command,
            *settings.profile.args,
            *(
                ()
                if settings.environment.trust_project
                else settings.environment.untrusted_project.args
            ),
        ]

    def _credential_flags(self) -> list[str]:
        env = self.sandbox.env
        return [
            word
            for c in self.settings.environment.credentials
            if c.flag and c.env in env
            for word in (c.flag, env[c.env])
        ]

    def _watch(self, process: Process) -> None:
        sandbox, settings = self.sandbox, self.settings
        workspace = sandbox.workspace
        self._approver = self._approver or Approver(
            settings,
            settings.permissions.permission or "deny",
            workspace.root,
            workspace.refusal,
            self.reporter,
            sandbox.environ,
        )
        self.guard = Guard(
            process.stdio,
            self.front,
            settings=settings,
            channel=sandbox.channel,
            workspace=workspace,
            env=sandbox.env,
            approver=self._approver,
            reporter=self.reporter,
        )
        self._stderr = Tail(8192)
        self.generation += 1
        self.ended = asyncio.create_task(self._until_its_end(process, self.guard))

    async def _until_its_end(self, process: Process, guard: Guard) -> AgentError:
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
            return AgentError(
                "agent_exited", f"The agent closed its output.{self._last_words()}", _TRY_DOCTOR
            )
        except Exception as error:  # a front's callback, or a message that we did not foresee: end the turn, closed
            return AgentError(
                "internal_error", f"A message from the agent could not be handled: {error!r}."
            )
        finally:
            stderr.cancel()
            process.close()

    def _explain(self, ending: Exit) -> AgentError:
        settings, said = self.settings, self._last_words()
        if ending.out_of_memory:
            message = f"The agent ran out of memory (the limit is {settings.container.limits.memory >> 20} MiB).{said}"
            return AgentError("out_of_memory", message, "Raise limits.memory in the config.")
        if ending.status in _CANNOT_RUN and self._stderr.data.startswith(b"cannot run "):
            message = (
                f"The image has no program {settings.profile.command[0]} that it can run.{said}"
            )
            remedy = "The command runs inside the container, so it must name a program of the image, not of the host."
            return AgentError("command_missing", message, remedy)
        return AgentError(
            "agent_exited", f"The agent exited with status {ending.status}.{said}", _TRY_DOCTOR
        )

    def _last_words(self) -> str:
        # The first line of a cut tail may be the end of a secret, which redaction would not recognise.
        whole_lines = (
            self._stderr.text().partition("\n")[2] if self._stderr.cut else self._stderr.text()
        )
        lines = self.reporter.redactor.redact(whole_lines).strip().splitlines()[-_STDERR_LINES:]
        return (
            " Its last lines on stderr:\n" + "\n".join(f"  {line}" for line in lines)
            if lines
            else ""
        )
