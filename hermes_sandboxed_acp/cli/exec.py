"""`acp-sandbox exec`: any command under the agents' policy."""

import asyncio
import codecs
import contextlib
import functools
import os
from collections.abc import Awaitable, Callable, Sequence

import click

from ..channel.streams import Exit, Process
from ..channel.wire import Duplex
from ..errors import SandboxError, TurnTimeout
from ..policy.secrets.redaction import Redactor
from ..policy.secrets.stream_masking import StreamMasker
from ..report import escaping
from ..report.missing_commands import MissingCommands
from ..report.work_done import lost_history, work_in_brief
from ..sandbox.lifecycle import Sandbox, new_reporter
from ..turns.command import Command
from ..turns.run_policy import RunPolicy
from ..turns.runner import TurnRunner
from ..turns.uninterrupted import run_to_completion
from .options import Choices, shared_options
from .output import report, say
from .running import (
    COLLECTING_FIRST,
    STRICT_STATUS,
    building_if_missing,
    needs_attention,
    run_until_signal,
    strict_option,
)
from .stdio import Output, read_stdin

_LAST_TEXT_SECONDS = 1


async def _copy_in(stream: Duplex) -> None:
    with contextlib.suppress(OSError):
        while data := await read_stdin():
            await stream.write(data)
    stream.write_eof()


class _ShownText:
    """Makes the command's bytes fit for a terminal or a log: keys masked, controls escaped."""

    def __init__(self, redactor: Redactor) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._masker = StreamMasker(redactor)
        self._escaper = escaping.TerminalStream()

    def feed(self, data: bytes) -> bytes:
        return self._escaper.feed(self._masker.feed(self._decoder.decode(data))).encode()

    def flush(self) -> bytes:
        """What was held back, because it might have been the start of a key or a control."""
        text = self._masker.feed(self._decoder.decode(b"", final=True)) + self._masker.flush()
        return (self._escaper.feed(text) + self._escaper.flush()).encode()


async def _show(read: Callable[[], Awaitable[bytes]], output: Output, sandbox: Sandbox) -> None:
    text = _ShownText(sandbox.reporter.redactor)
    try:
        while data := await read():
            await sandbox.logins.sync()  # the data may hold a token that was only just refreshed
            await output.write(text.feed(data))
    except asyncio.CancelledError:
        # After a time-out or a signal, a reader that is stuck must not delay the kill for long.
        with contextlib.suppress(TimeoutError, BrokenPipeError):
            await asyncio.wait_for(output.write(text.flush()), _LAST_TEXT_SECONDS)
        raise
    await output.write(text.flush())


async def _copy_out(
    stream: Duplex, descriptor: int, sandbox: Sandbox, missing: MissingCommands
) -> None:
    output, watch = Output(descriptor), missing.reader()

    async def read() -> bytes:
        watch(data := await stream.read())
        return data

    try:
        if descriptor == 1 and not os.isatty(descriptor):
            # Piped stdout is data, such as an archive, so it stays exact.
            while data := await read():
                await output.write(data)
        else:
            await _show(read, output, sandbox)
    except BrokenPipeError:
        stream.close()  # the command meets a closed pipe, as it would outside


async def _attend(sandbox: Sandbox, missing: MissingCommands, process: Process) -> Exit:
    """Join the process to our own stdio until it exits."""
    feeding = asyncio.create_task(_copy_in(process.stdio))
    try:
        await asyncio.gather(
            _copy_out(process.stdio, 1, sandbox, missing),
            _copy_out(process.stderr, 2, sandbox, missing),
        )
        return await process.wait()
    finally:
        feeding.cancel()


class _Execution:
    """One command in one sandbox."""

    def __init__(self, policy: RunPolicy) -> None:
        self._settings = policy.settings
        reporter = new_reporter(policy.settings, os.environ, say)
        self._sandbox = Sandbox(policy.settings, policy.folder, reporter)
        self._runner = TurnRunner(self._sandbox)

    async def exit_status(self, argv: Sequence[str], strict: bool) -> int:
        missing = MissingCommands()
        attend = functools.partial(_attend, self._sandbox, missing)
        command = Command(self._sandbox, argv, attend, missing)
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
            say(COLLECTING_FIRST)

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
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND...")
def command(choices: Choices, strict: bool, argv: tuple[str, ...]) -> int:
    """Run any command in the sandbox.

    Its input, output and exit status pass through; 125 means that the sandbox itself failed.
    Without --agent or --image it runs in the base image.
    """
    execution = _Execution(choices.or_shell_agent().policy("exec", argv))
    return run_until_signal(execution.exit_status(argv, strict), execution.on_signal)
