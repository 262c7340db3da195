"""The escape sequences that reach the user's terminal. Any other is dropped.

The names are those of xterm's "Control Sequences". A number has at most four digits, so that no
sequence asks the terminal for much work.
"""

import enum
import functools
import re

LONGEST_SEQUENCE = 256

# The private modes that a program may set, each with its value in an ordinary shell.
PRIVATE_MODES = {
    1: False,  # The cursor keys send their application codes.
    7: True,  # Long lines wrap.
    25: True,  # The cursor is visible.
    1000: False,  # The mouse reports clicks,
    1002: False,  # and drags,
    1003: False,  # and every move,
    1006: False,  # in decimal numbers.
    1004: False,  # A change of focus is reported.
    2004: False,  # Pasted text is bracketed.
    2026: False,  # Drawing waits for the end of a frame.
}
# In these, the terminal types although no key is pressed.
REPORTING_MODES = (1000, 1002, 1003, 1004)
# Each of these modes switches to the screen that has no history.
ALTERNATE_SCREEN_MODES = (47, 1047, 1049)


class Effect(enum.Enum):
    DRAWS = enum.auto()  # It changes only what is on the screen, or the cursor's place.
    ASKS = enum.auto()  # The terminal types an answer.
    SETS_PRIVATE_MODES = enum.auto()
    SETS_MARGINS = enum.auto()
    SETS_INSERT_MODE = enum.auto()
    SETS_KEYPAD = enum.auto()
    SETS_CURSOR_SHAPE = enum.auto()
    SETS_XTERM_KEYS = enum.auto()
    SETS_KITTY_KEYS = enum.auto()


_CSI = r"\x1b\["
_NUMBER = "[0-9]{0,4}"
_LEVEL = "[0-9]{1,3}"
# 10 to 12 are left out: they make the Linux console read bytes of UTF-8 as controls.
_ATTRIBUTE = (
    "(?:0?[0-9]|2[1-9]|[34][0-79]|5[359]|9[0-7]|10[0-7]|4:[0-5]"
    f"|[345]8;5;{_LEVEL}|[345]8;2(?:;{_LEVEL}){{3}}"
    f"|[345]8:5:{_LEVEL}|[345]8:2:?(?::{_LEVEL}){{3}})?"
    "(?=[;m])"
)

_ALLOWED = {
    Effect.DRAWS: (
        rf"{_CSI}{_ATTRIBUTE}(?:;{_ATTRIBUTE})*+m",  # colours and styles
        rf"{_CSI}{_NUMBER}(?:;{_NUMBER})?[Hf]",  # the cursor to a place
        rf"{_CSI}{_NUMBER}[A-GIZ`ade]",  # the cursor by some steps
        rf"{_CSI}{_NUMBER}[@LMPSTX]",  # insert, delete, scroll and blank out
        rf"{_CSI}[0-9]{{0,3}}b",  # repeat the last character
        rf"{_CSI}[0-2]?[JK]",  # erase; 3 is left out, as it erases the user's history
        rf"{_CSI}[su]|\x1b[78]",  # save and restore the cursor
        r"\x1b[DEM]",  # a line down or up
    ),
    # Programs wait for these answers. None repeats a word of the program's, or ends a line.
    Effect.ASKS: (
        rf"{_CSI}6n",  # the cursor's row and column
        rf"{_CSI}>?0?c",  # the kind of terminal
        rf"{_CSI}\?u",  # the flags of kitty's keyboard protocol
        r"\x1b\]1[01];\?(?:\x07|\x1b\\)",  # the default colours, which no program can set
    ),
    Effect.SETS_PRIVATE_MODES: (rf"{_CSI}\?{_NUMBER}(?:;{_NUMBER})*[hl]",),  # those listed above
    Effect.SETS_MARGINS: (rf"{_CSI}{_NUMBER}(?:;{_NUMBER})?r",),
    Effect.SETS_INSERT_MODE: (rf"{_CSI}4[hl]",),
    Effect.SETS_KEYPAD: (r"\x1b[=>]",),
    Effect.SETS_CURSOR_SHAPE: (rf"{_CSI}[0-6]? q",),
    # These two let a program tell Shift-Enter from Enter.
    Effect.SETS_XTERM_KEYS: (rf"{_CSI}>4(?:;[0-2]?)?m",),
    Effect.SETS_KITTY_KEYS: (rf"{_CSI}(?:[<>][0-9]{{0,2}}|=[0-9]{{1,2}}(?:;[1-3])?)u",),
}
_PATTERNS = {effect: re.compile("|".join(patterns)) for effect, patterns in _ALLOWED.items()}


@functools.lru_cache(4096)
def effect_of(sequence: str) -> Effect | None:
    """What a whole sequence does, or None if it is not on the list."""
    for effect, pattern in _PATTERNS.items():
        if pattern.fullmatch(sequence):
            return effect
    return None
