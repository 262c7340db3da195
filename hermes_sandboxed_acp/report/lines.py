"""Lines of output with a style each, and the only function that turns a style into escape codes."""

from enum import Enum
from typing import NamedTuple

from . import escaping


class Style(Enum):
    """Each value is the parameter of an SGR sequence."""

    PLAIN = ""
    HEADING = "1"
    DETAIL = "2"
    REMOVED = "31"
    ADDED = "32"
    PLACE = "36"
    WARNING = "1;33"


class Line(NamedTuple):
    text: str  # It may quote the agent, and is not yet escaped.
    style: Style = Style.PLAIN


def rendered(line: Line, *, colour: bool) -> str:
    """One line for a terminal. The text is escaped first, so the only codes in it are ours."""
    text = escaping.terminal(line.text.replace("\r", "\\r").replace("\n", "\\n"))
    if colour and text and line.style is not Style.PLAIN:
        return f"\x1b[{line.style.value}m{text}\x1b[m\n"
    return f"{text}\n"
