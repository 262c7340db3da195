"""What we show, and which keys we take, while the program under `exec --tty` is held back.

A program can draw a copy of any screen. But it never gets Ctrl-], so what that key brings up is
ours. A question therefore appears only after the key, and no key that was meant for the program,
or for a copy of a question, can answer it.
"""

import enum
from collections.abc import Mapping, Sequence
from typing import TypeVar

from ..policy.terminal.keys import ATTENTION_KEY, ATTENTION_KEY_NAME
from ..policy.terminal.modes import CLEAR_SCREEN
from ..report import escaping
from .raw_terminal import CTRL_C, RawTerminal
from .remedies import for_caller
from .stdio import read_stdin

T = TypeVar("T")

_NOTICES_SHOWN = 5
_ESCAPE, _BELL = b"\x1b", "\a"


class Choice(enum.Enum):
    GO_BACK = enum.auto()
    SEND_THE_KEY = enum.auto()
    END = enum.auto()


async def menu(terminal: RawTerminal, notices: Sequence[str]) -> Choice:
    lines = [
        "acp-sandbox: no question is waiting.",
        *(f"\n{escaping.terminal(for_caller(notice))}" for notice in notices[-_NOTICES_SHOWN:]),
        "",
        "  Enter    go back to the program",
        f"  {ATTENTION_KEY_NAME}   send it this key",
        "  q        kill it; what it has written to files is kept",
    ]
    await terminal.write("\n".join([*lines, ""]).replace("\n", "\r\n"))
    choices = dict.fromkeys((b"\r", b"\n", _ESCAPE, CTRL_C), Choice.GO_BACK)
    choices |= {ATTENTION_KEY: Choice.SEND_THE_KEY, b"q": Choice.END}
    return await _one_of(choices) or Choice.GO_BACK


async def announce_question(terminal: RawTerminal) -> bool:
    """Whether the user wants to see it."""
    await terminal.write(
        f"{_BELL}acp-sandbox has a question for you, and the program waits.\r\n\r\n"
        f"  {ATTENTION_KEY_NAME}   show it\r\n"
        "  Ctrl-C   refuse it unseen\r\n"
    )
    wanted = await _one_of({ATTENTION_KEY: True, CTRL_C: False})
    await terminal.write(CLEAR_SCREEN)
    return bool(wanted)


async def _one_of(choices: Mapping[bytes, T]) -> T | None:
    """Waits for one of these keys, pressed by itself. None if the terminal is closed."""
    while typed := await read_stdin():
        if typed in choices:
            return choices[typed]
    return None
