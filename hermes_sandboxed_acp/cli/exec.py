"""`acp-sandbox exec`: any command under the agents' policy."""

import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from ..errors import SandboxError, TurnTimeout
from ..report.missing_commands import MissingCommands
from ..report.work_done import lost_history, work_in_brief
from ..sandbox.lifecycle import Sandbox, new_reporter
from ..turns.command import Command
from ..turns.run_policy import RunPolicy
from ..turns.runner import TurnRunner
from ..turns.uninterrupted import run_to_completion
from .options import Choices, shared_options
from .output import report, say
from .plain_session import PlainSession
from .running import (
    COLLECTING_FIRST,
    STRICT_STATUS,
    building_if_missing,
    needs_attention,
    run_until_signal,
    strict_option,
)

if TYPE_CHECKING:
    from .terminal_session import TerminalSession


class _Execution:
    """One command in one sandbox."""

    def __init__(self, policy: RunPolicy, session: "PlainSession | TerminalSession") -> None:
        self._settings, self._session = policy.settings, session
        reporter = new_reporter(policy.settings, os.environ, session.tell)
        self._sandbox = Sandbox(policy.settings, policy.folder, reporter)
        self._sandbox.person.ask = session.ask
        self._runner = TurnRunner(self._sandbox)

    async def exit_status(self, argv: Sequence[str], strict: bool) -> int:
        command = self._command(argv)
        try:
            await building_if_missing(self._settings, self._sandbox.start)
            status = await self._run(command)
        finally:
            # A script may be reading the command's own stderr, so it is told only of a loss.
            brief = work_in_brief(command.result, self._sandbox.reporter.redactor)
            if brief and (os.isatty(2) or lost_history(command.result.refs)):
                say(brief)
            if command.result.notice:
                say(command.result.notice)
            await run_to_completion(self._sandbox.close())
            self._sandbox.reporter.close()
        if status == 0 and strict and needs_attention(command.result):
            return STRICT_STATUS
        return status

    def on_signal(self) -> None:
        if self._runner.busy:
            self._session.tell(COLLECTING_FIRST)

    def _command(self, argv: Sequence[str]) -> Command:
        missing = MissingCommands()
        attend = functools.partial(self._session.attend, self._sandbox, missing)
        if isinstance(self._session, PlainSession):
            return Command(self._sandbox, argv, attend, missing)
        from ..turns.terminal_command import TerminalCommand

        return TerminalCommand(self._sandbox, argv, attend, missing, self._session.size)

    async def _run(self, command: Command) -> int:
        runner = self._runner
        turn = await runner.prepare() or await runner.replace_and_prepare(self._sandbox.start)
        try:
            await runner.run(turn, command, timeout=self._settings.turns.timeout, final=True)
        except TurnTimeout as error:
            report(error)
            return error.exit_status
        except SandboxError as error:
            if not (command.exit and command.exit.status):
                raise
            report(error)  # the command has failed too, and its status is the one to pass on
        assert command.exit
        return command.exit.status


@click.command("exec", context_settings={"allow_interspersed_args": False})
@shared_options
@strict_option
@click.option("--tty", "-t", is_flag=True, help="Give it a terminal, for a shell or an editor.")
@click.argument("argv", nargs=-1, metavar="[-- COMMAND...]")
def command(choices: Choices, strict: bool, tty: bool, argv: tuple[str, ...]) -> int:
    """Run any command in the sandbox, or open a shell there.

    Its input, output and exit status pass through; 125 means that the sandbox itself failed.
    Without --agent or --image it runs in the base image.

    With --tty and no command it opens a shell, or with --agent that agent's own interface.
    Ctrl-] is the way out of a program that is stuck.
    """
    if tty:
        from ..turns.terminal_command import SHELL
        from .raw_terminal import RawTerminal
        from .terminal_session import TerminalSession

        session: PlainSession | TerminalSession = TerminalSession(RawTerminal())
        if not argv and choices.agent in (None, "shell"):
            argv = SHELL
    elif argv:
        session = PlainSession()
    else:
        raise click.UsageError("Give a command after `--`, or --tty for a shell.")
    execution = _Execution(choices.or_shell_agent().policy("exec", argv), session)
    return run_until_signal(execution.exit_status(argv, strict), execution.on_signal)
