"""Joins the user's terminal to one in the container, for `exec --tty`.

The program's output passes `OutputFilter`, and the user's keys pass unchanged, all but Ctrl-].
That key opens our own screen, the only place where we speak while the program runs.
"""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, TypeVar

from ..approvals.question import Answer, Question
from ..approvals.terminal import ask_on_terminal
from ..channel.streams import Exit, Process
from ..policy.terminal.keys import split_at_attention_key
from ..policy.terminal.modes import CLEAR_SCREEN, ENTER_ALTERNATE_SCREEN, LEAVE_ALTERNATE_SCREEN
from ..policy.terminal.output_filter import OutputFilter
from ..report.missing_commands import MissingCommands
from ..sandbox.lifecycle import Sandbox
from ..turns.uninterrupted import run_to_completion
from . import own_screen
from .output import say
from .raw_terminal import RawTerminal
from .stdio import SharedStdin

T = TypeVar("T")

# Input for a program that does not read is dropped beyond this, so that Ctrl-] is always seen.
_MOST_UNSENT = 16 << 20
# The filter takes this much at a time, so that a flood does not hold up the keys.
_SLICE = 16 << 10
_REDRAW_SECONDS = 0.2
_STUCK_SECONDS = 15
_ERASE_BELOW = "\x1b[J"


class TerminalSession:
    """`attend` runs the session. `tell` and `ask` are for our own words, and wait their turn."""

    def __init__(self, terminal: RawTerminal) -> None:
        self._terminal, self.size = terminal, terminal.size
        self._stdin = SharedStdin()
        self._screen = asyncio.Lock()  # Whoever holds it may write to the terminal.
        self._active = False
        self._notices: list[str] = []
        self._unsent, self._has_unsent = bytearray(), asyncio.Event()
        self._expects_echo = False
        self._tasks: set[asyncio.Task[Any]] = set()

    def tell(self, message: str) -> None:
        """A notice would be drawn over, or taken for the program's. So it waits for the end."""
        if self._active:
            self._notices.append(message)
        else:
            say(message)

    async def ask(self, question: Question) -> Answer:
        """None if the program is not running, or ends before the user answers."""
        if not self._active:
            return None
        asking = self._start(self._ask(question))
        try:
            await asyncio.wait([asking])
        finally:
            asking.cancel()
        return None if asking.cancelled() else asking.result()

    async def attend(self, sandbox: Sandbox, missing: MissingCommands, process: Process) -> Exit:
        """Carry keys and output until the process exits. `missing` is shown the output."""
        self._process, self._filter = process, OutputFilter(sandbox.reporter.redactor)
        loop = asyncio.get_running_loop()
        self._active = True
        self._note_modes()
        self._terminal.make_raw()
        loop.add_signal_handler(signal.SIGWINCH, self._on_resize)
        self._pass_size()
        self._start(self._read_keys())
        self._start(self._send_input())
        try:
            await self._show_output(sandbox, missing.reader())
            return await process.wait()
        finally:
            loop.remove_signal_handler(signal.SIGWINCH)
            await run_to_completion(self._end())

    async def _show_output(self, sandbox: Sandbox, watch: Callable[[bytes], None]) -> None:
        # Only the supervisor writes to stderr, if it cannot start the process.
        for stream in (self._process.stdio, self._process.stderr):
            while data := await stream.read():
                watch(data)
                await sandbox.logins.sync()  # the data may hold a token that was just refreshed
                for start in range(0, len(data), _SLICE):
                    await self._show(data[start : start + _SLICE])
                    await asyncio.sleep(0)

    async def _show(self, data: bytes) -> None:
        async with self._screen:
            text = self._filter.feed(data)
            if self._expects_echo:
                # The user may be typing a word that a secret happens to begin with.
                text, self._expects_echo = text + self._filter.release(), False
            self._queue(self._filter.take_answers())
            self._note_modes()
            await self._terminal.write(text)

    async def _read_keys(self) -> None:
        with contextlib.suppress(OSError):
            while typed := await self._stdin.read():
                before, key, after = split_at_attention_key(typed)
                self._expects_echo = not typed.endswith(b"\r")
                self._queue(before + after)
                if key:
                    await self._show_menu(key)
        self._process.signal(signal.SIGKILL)  # The terminal has been closed.

    def _queue(self, data: bytes) -> None:
        if data and len(self._unsent) < _MOST_UNSENT:
            self._unsent += data
            self._has_unsent.set()

    async def _send_input(self) -> None:
        with contextlib.suppress(ConnectionError):
            while await self._has_unsent.wait():
                self._has_unsent.clear()
                data, self._unsent = bytes(self._unsent), bytearray()
                await self._process.stdio.write(data)

    def _on_resize(self) -> None:
        self._filter.modes.resized()
        self._pass_size()

    def _pass_size(self) -> None:
        self._process.resize(*self._terminal.size())

    def _note_modes(self) -> None:
        self._terminal.if_killed(self._filter.modes.undo())

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that ends with the session."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _show_menu(self, key: bytes) -> None:
        async with self._own_screen():
            choice = await own_screen.menu(self._terminal, self._notices)
        if choice is own_screen.Choice.SEND_THE_KEY:
            self._queue(key)
        elif choice is own_screen.Choice.END:
            self._process.signal(signal.SIGKILL)

    async def _ask(self, question: Question) -> Answer:
        async with self._own_screen():
            if not await own_screen.announce_question(self._terminal):
                return False
            self._terminal.read_lines()
            try:
                return await ask_on_terminal(question)
            finally:
                self._terminal.make_raw()

    @contextlib.asynccontextmanager
    async def _own_screen(self) -> AsyncIterator[None]:
        """An empty screen with ordinary modes. The program can neither write nor read meanwhile."""
        async with self._screen, self._stdin.borrowed():
            modes = self._filter.modes
            self._terminal.if_killed(LEAVE_ALTERNATE_SCREEN)
            try:
                opening = modes.undo() + ENTER_ALTERNATE_SCREEN + CLEAR_SCREEN
                self._queue(await run_to_completion(self._write_and_settle(opening)))
                yield
            finally:
                self._note_modes()
                await self._terminal.write(LEAVE_ALTERNATE_SCREEN + modes.redo())
        if modes.on_alternate_screen:
            self._start(self._have_it_redraw())

    async def _have_it_redraw(self) -> None:
        """We have used the program's screen. It draws all of it again when the size changes."""
        rows, columns = self._terminal.size()
        self._process.resize(rows, columns - 1)
        await asyncio.sleep(_REDRAW_SECONDS)
        self._pass_size()

    async def _write_and_settle(self, text: str) -> bytes:
        """Returns what the terminal still had to say to the program."""
        if self._filter.expects_answers:
            return await self._terminal.write_and_settle(text)
        await self._terminal.write(text)
        return b""

    async def _end(self) -> None:
        """Leave an ordinary terminal, with the cursor on a new line and nothing below it."""
        self._active = False
        for task in self._tasks:
            task.cancel()
        output = self._filter
        # If the terminal takes no output for this long, the guard tries again after our exit.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STUCK_SECONDS):
                await asyncio.gather(*self._tasks, return_exceptions=True)
                last = output.release() + output.modes.undo() + ("\r\n" if output.mid_line else "")
                await self._write_and_settle(last + _ERASE_BELOW)
                self._terminal.if_killed("")
        self._terminal.give_back()
        for notice in self._notices:
            say(notice)
