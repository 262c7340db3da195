"""Joins a command to our own stdin, stdout and stderr, for `exec` without `--tty`."""

import asyncio
import codecs
import contextlib
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from ..channel.streams import Exit, Process
from ..channel.wire import Duplex
from ..policy.secrets.redaction import Redactor
from ..policy.secrets.stream_masking import StreamMasker
from ..report import escaping
from ..report.missing_commands import MissingCommands
from ..sandbox.lifecycle import Sandbox
from .output import say
from .stdio import Output, SharedStdin

if TYPE_CHECKING:
    from ..approvals.question import Answer, Question

_LAST_TEXT_SECONDS = 1
# The command's escape codes are spelled out, so it cannot write in reverse video as this does.
_OUR_MARK = b"\n\x1b[0;7m acp-sandbox \x1b[0m"


class PlainSession:
    """`attend` runs the session. `tell` and `ask` are for our own words."""

    def __init__(self) -> None:
        self._stdin = SharedStdin()
        self._outputs = {1: Output(1), 2: Output(2)}
        self._no_question = asyncio.Event()
        self._no_question.set()

    def tell(self, message: str) -> None:
        say(message)

    async def ask(self, question: "Question") -> "Answer":
        """The command is held back, or it could read the answer or scroll the question away."""
        from ..approvals.terminal import ask_on_terminal

        self._no_question.clear()
        try:
            async with self._stdin.borrowed():
                terminals = [self._outputs[number] for number in (1, 2) if os.isatty(number)]
                for output in terminals:
                    await output.write(b"")  # This waits for what is on its way.
                if os.isatty(2) or (terminals and os.isatty(0)):
                    await terminals[-1].write(_OUR_MARK)
                return await ask_on_terminal(question)
        finally:
            self._no_question.set()

    async def attend(self, sandbox: Sandbox, missing: MissingCommands, process: Process) -> Exit:
        """Carry input and output until the process exits. `missing` is shown the output."""
        feeding = asyncio.create_task(self._copy_in(process.stdio))
        try:
            await asyncio.gather(
                self._copy_out(process.stdio, 1, sandbox, missing),
                self._copy_out(process.stderr, 2, sandbox, missing),
            )
            return await process.wait()
        finally:
            feeding.cancel()

    async def _copy_in(self, stream: Duplex) -> None:
        with contextlib.suppress(OSError):
            while data := await self._stdin.read():
                await stream.write(data)
        stream.write_eof()

    async def _copy_out(
        self, stream: Duplex, descriptor: int, sandbox: Sandbox, missing: MissingCommands
    ) -> None:
        watch = missing.reader()

        async def read() -> bytes:
            watch(data := await stream.read())
            return data

        async def write(data: bytes) -> None:
            while not self._no_question.is_set():
                await self._no_question.wait()
            await self._outputs[descriptor].write(data)

        try:
            if descriptor == 1 and not os.isatty(descriptor):
                # Piped stdout is data, such as an archive, so it stays exact.
                while data := await read():
                    await write(data)
            else:
                await _show(read, write, sandbox)
        except BrokenPipeError:
            stream.close()  # the command meets a closed pipe, as it would outside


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


async def _show(
    read: Callable[[], Awaitable[bytes]],
    write: Callable[[bytes], Awaitable[None]],
    sandbox: Sandbox,
) -> None:
    text = _ShownText(sandbox.reporter.redactor)
    try:
        while data := await read():
            await sandbox.logins.sync()  # the data may hold a token that was only just refreshed
            await write(text.feed(data))
    except asyncio.CancelledError:
        # After a time-out or a signal, a reader that is stuck must not delay the kill for long.
        with contextlib.suppress(TimeoutError, BrokenPipeError):
            await asyncio.wait_for(write(text.flush()), _LAST_TEXT_SECONDS)
        raise
    await write(text.flush())
