"""`acp-sandbox exec`: any command under the agents' policy."""

import asyncio
import codecs
import contextlib
import dataclasses
import os
from collections.abc import Sequence

import click

from ..channel.streams import Exit, Process
from ..channel.wire import Duplex
from ..config.schema import Settings
from ..errors import TurnTimeout
from ..report import escaping
from ..report.notices import turn_notice
from ..sandbox.lifecycle import Sandbox, new_reporter, still_changing
from .options import Choices, folder_of, shared_options
from .output import report, say
from .running import STRICT_STATUS, building_if_missing, needs_attention, run_until_signal
from .stdio import Output, read_stdin


async def _copy_in(stream: Duplex) -> None:
    with contextlib.suppress(OSError):
        while data := await read_stdin():
            await stream.write(data)
    stream.write_eof()


async def _copy_out(stream: Duplex, descriptor: int) -> None:
    """Piped stdout is data and stays exact. A terminal and stderr, which logs read, get inert text."""
    output, text = Output(descriptor), escaping.TerminalStream()
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    exact = descriptor == 1 and not os.isatty(descriptor)
    try:
        while data := await stream.read():
            await output.write(data if exact else text.feed(decoder.decode(data)).encode())
        await output.write((text.feed(decoder.decode(b"", final=True)) + text.flush()).encode())
    except BrokenPipeError:
        stream.close()  # the command meets a closed pipe, as it would outside


async def _attend(process: Process) -> Exit:
    feeding = asyncio.create_task(_copy_in(process.stdio))
    try:
        await asyncio.gather(_copy_out(process.stdio, 1), _copy_out(process.stderr, 2))
        return await process.wait()
    finally:
        feeding.cancel()


async def _execute(sandbox: Sandbox, argv: Sequence[str], strict: bool) -> int:
    settings, reporter = sandbox.settings, sandbox.reporter
    await building_if_missing(settings, sandbox.start)
    if not await sandbox.workspace.begin_turn(sandbox.channel):
        await sandbox.start()
        if not await sandbox.workspace.begin_turn(sandbox.channel):
            raise still_changing()
    status: int | None = None
    try:
        ending = await asyncio.wait_for(_attend(await sandbox.spawn(argv)), settings.turns.timeout)
        status = ending.status
        if ending.out_of_memory:
            say(
                f"The container ran out of memory ({settings.container.limits.memory >> 20} MiB). Raise limits.memory."
            )
    except TimeoutError:
        error = TurnTimeout(
            "timeout",
            f"The command took more than {settings.turns.timeout:g} s.",
            "Raise --timeout.",
        )
        report(error)
        status = error.exit_status
    finally:
        changes, denials = await sandbox.changes(final=True), reporter.take_denials()
        reporter.event("outcome", exit_status=status)
        for notice in filter(None, (turn_notice(changes, denials), sandbox.workspace.notice())):
            say(notice)
    if not status:
        sandbox.check_work_came_back(changes)
    return status or (STRICT_STATUS if strict and needs_attention(changes, denials) else 0)


async def _exec(settings: Settings, argv: Sequence[str], strict: bool) -> int:
    reporter = new_reporter(settings, os.environ, say)
    sandbox = Sandbox(settings, folder_of(settings), reporter)
    try:
        return await _execute(sandbox, argv, strict)
    finally:
        await sandbox.close()
        reporter.close()


@click.command("exec", context_settings={"allow_interspersed_args": False})
@shared_options
@click.option(
    "--strict",
    is_flag=True,
    help="Exit 4 if anything was denied or a host-executable file changed.",
)
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND...")
def command(choices: Choices, strict: bool, argv: tuple[str, ...]) -> int:
    """Run any command in the sandbox.

    Its input, output and exit status pass through; 125 means that the sandbox itself failed.
    Without --agent or --image it runs in the base image.
    """
    settings = choices.settings(argv)
    if not (settings.profile.agent or settings.profile.image):
        settings = dataclasses.replace(choices, agent="shell").settings(argv)
    return run_until_signal(_exec(settings, argv, strict))
