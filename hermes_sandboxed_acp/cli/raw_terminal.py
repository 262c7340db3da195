"""The user's terminal while a program in the sandbox uses it, and its return to how it was."""

import asyncio
import contextlib
import copy
import locale
import os
import signal
import termios
import tty
from typing import Any, NoReturn

from ..errors import UsageError
from ..policy.terminal.output_filter import STATUS_ANSWER, STATUS_QUESTION
from .stdio import Output, read_stdin

# A terminal that is silent for this long is taken to have no more answers.
_SILENCE_SECONDS = 5
_MOST_UNREAD = 1 << 20
_LOCAL_FLAGS, _CONTROL_KEYS = 3, 6  # Their places in what `tcgetattr` returns.
CTRL_C = b"\x03"


class RawTerminal:
    """Make it before any thread, lock or connection, since it forks the process that guards it."""

    def __init__(self) -> None:
        if not (os.isatty(0) and os.isatty(1)):
            raise UsageError(
                "no_terminal",
                "--tty needs a terminal as both its input and its output.",
                "In a script or a pipe, leave --tty out.",
            )
        self._settings = termios.tcgetattr(0)
        self._output = Output(1)
        # To a terminal that does not read UTF-8, some of its bytes are controls.
        self._encoding = "utf-8" if locale.getencoding().upper() == "UTF-8" else "ascii"
        self._guard = _start_guard(self._settings)
        self._last_words = ""

    def size(self) -> tuple[int, int]:
        """Rows and columns. A terminal that does not know its size gets the classic one."""
        rows = columns = 0
        with contextlib.suppress(termios.error):
            rows, columns = termios.tcgetwinsize(1)
        return rows or 24, columns or 80

    async def write(self, text: str) -> None:
        # A closed terminal is noticed where the keys are read.
        with contextlib.suppress(OSError):
            await self._output.write(text.encode(self._encoding, "replace"))

    def make_raw(self) -> None:
        """Every key goes to the program, whose own terminal gives Ctrl-C its effect."""
        with contextlib.suppress(termios.error):
            tty.setraw(0, termios.TCSANOW)

    def read_lines(self) -> None:
        """For a question of ours. Ctrl-C ends the answer, and not the program behind it."""
        settings = copy.deepcopy(self._settings)
        settings[_LOCAL_FLAGS] &= ~termios.ISIG
        settings[_CONTROL_KEYS][termios.VEOL] = CTRL_C
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSANOW, settings)

    def give_back(self) -> None:
        """What is still unread was meant for the program, so the user's shell must not get it."""
        with contextlib.suppress(termios.error):
            termios.tcflush(0, termios.TCIFLUSH)
            termios.tcsetattr(0, termios.TCSANOW, self._settings)

    def if_killed(self, sequences: str) -> None:
        """Have the guard write this and restore the settings, should we end now. Empty: nothing."""
        if sequences != self._last_words:
            self._last_words = sequences
            with contextlib.suppress(BrokenPipeError):  # Someone has ended the guard.
                os.write(self._guard, sequences.encode() + b"\n")

    async def write_and_settle(self, text: str) -> bytes:
        """Write, and return what the terminal types until it has answered all earlier questions.

        A terminal answers in order, so the answer to one more question comes last.
        """
        typed = bytearray()
        # The terminal may take no more output until its answers are read.
        writing = asyncio.create_task(self.write(text + STATUS_QUESTION))
        with contextlib.suppress(TimeoutError, OSError):
            while data := await asyncio.wait_for(read_stdin(), _SILENCE_SECONDS):
                del typed[:-_MOST_UNREAD]
                typed += data
                if STATUS_ANSWER in typed[-len(data) - len(STATUS_ANSWER) :]:
                    break
        await writing
        return bytes(typed).replace(STATUS_ANSWER, b"")


def _start_guard(settings: list[Any]) -> int:
    """Fork a process that outlives us by a moment, even after SIGKILL. Returns the pipe to it."""
    reader, writer = os.pipe()
    if not os.fork():
        os.close(writer)
        _guard(reader, settings)
    os.close(reader)
    return writer


def _guard(pipe: int, settings: list[Any]) -> NoReturn:
    """Wait for the end of the pipe, and then act on its last line."""
    try:
        # A signal to our job must not reach it, and the terminal must obey it from the background.
        os.setpgid(0, 0)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGTTOU):
            signal.signal(number, signal.SIG_IGN)
        last_words = b""
        with open(pipe, "rb") as lines:
            for line in lines:
                last_words = line.rstrip(b"\n")
        if last_words:
            termios.tcflush(0, termios.TCIFLUSH)
            # A shell that has already taken the terminal back has turned its signals on again.
            if not termios.tcgetattr(0)[_LOCAL_FLAGS] & termios.ISIG:
                termios.tcsetattr(0, termios.TCSANOW, settings)
            os.write(1, last_words)
    finally:
        os._exit(0)
