"""What a program has changed in the terminal, and the sequences that take it back."""

import re

from .allowed import ALTERNATE_SCREEN_MODES, PRIVATE_MODES, REPORTING_MODES, Effect

ENTER_ALTERNATE_SCREEN, LEAVE_ALTERNATE_SCREEN = "\x1b[?1049h", "\x1b[?1049l"
PLAIN_STYLE = "\x1b[0m"
CLEAR_SCREEN = "\x1b[H\x1b[2J"

# Of the sequences with one of these effects only the latest counts, and this one undoes it.
_DEFAULTS = {
    Effect.SETS_MARGINS: "\x1b[r",
    Effect.SETS_INSERT_MODE: "\x1b[4l",
    Effect.SETS_KEYPAD: "\x1b>",
    Effect.SETS_CURSOR_SHAPE: "\x1b[0 q",
    Effect.SETS_XTERM_KEYS: "\x1b[>4m",
}
_POP_KITTY_KEYS = "\x1b[<u"
_MOST_KITTY_LEVELS = 8


class Modes:
    """Every sequence that changes a lasting state passes through `change`."""

    def __init__(self) -> None:
        self.on_alternate_screen = False
        self.has_had_reports = False  # of the mouse, the focus, or the release of a key
        # Both are in the order of the latest change, since the mouse's modes replace each other.
        self._private: dict[int, bool] = {}
        self._latest: dict[Effect, str] = {}
        # Kitty's protocol has a stack of flags for each screen. These are the program's entries.
        self._main_keys: list[int] = []
        self._alternate_keys: list[int] = []

    def change(self, effect: Effect, sequence: str) -> str:
        """Note an allowed sequence, and return what the terminal is to get for it."""
        if effect is Effect.SETS_PRIVATE_MODES:
            on = sequence.endswith("h")
            return "".join(self._set_private(mode, on) for mode in _numbers(sequence))
        if effect is Effect.SETS_KITTY_KEYS:
            return self._change_kitty_keys(sequence[2], _numbers(sequence))
        self._latest[effect] = sequence
        return sequence

    def resized(self) -> None:
        """A terminal drops its margins when its size changes, so `redo` must not set them again."""
        if Effect.SETS_MARGINS in self._latest:
            self._latest[Effect.SETS_MARGINS] = _DEFAULTS[Effect.SETS_MARGINS]

    def undo(self) -> str:
        """Takes the terminal back to how a shell expects it. What was never changed is left."""
        sequences: list[str] = []
        if self.on_alternate_screen:
            sequences += _POP_KITTY_KEYS * len(self._alternate_keys), LEAVE_ALTERNATE_SCREEN
        sequences.append(_POP_KITTY_KEYS * len(self._main_keys))
        sequences += (_private_mode(mode, PRIVATE_MODES[mode]) for mode in sorted(self._private))
        sequences += (_in_place(effect, _DEFAULTS[effect]) for effect in self._latest)
        return "".join(sequences) + PLAIN_STYLE

    def redo(self) -> str:
        """The reverse of `undo`, but for the text's style and the alternate screen's content."""
        sequences = [_push_kitty_keys(self._main_keys)]
        if self.on_alternate_screen:
            sequences += ENTER_ALTERNATE_SCREEN, _push_kitty_keys(self._alternate_keys)
        sequences += (_private_mode(mode, on) for mode, on in self._private.items())
        sequences += (_in_place(effect, latest) for effect, latest in self._latest.items())
        return "".join(sequences)

    def _set_private(self, mode: int, on: bool) -> str:
        if mode in ALTERNATE_SCREEN_MODES:
            return self._switch_screen(on)
        if mode not in PRIVATE_MODES:
            return ""
        self._private.pop(mode, None)
        self._private[mode] = on
        self.has_had_reports |= on and mode in REPORTING_MODES
        return _private_mode(mode, on)

    def _switch_screen(self, to_alternate: bool) -> str:
        if to_alternate == self.on_alternate_screen:
            return ""
        self.on_alternate_screen = to_alternate
        if to_alternate:
            return ENTER_ALTERNATE_SCREEN
        # Flags that stayed on the alternate screen would meet the next program that uses it.
        left, self._alternate_keys = self._alternate_keys, []
        return _POP_KITTY_KEYS * len(left) + LEAVE_ALTERNATE_SCREEN

    def _change_kitty_keys(self, action: str, numbers: list[int]) -> str:
        """The program works only on entries of its own, so those of the user's shell stay."""
        stack = self._alternate_keys if self.on_alternate_screen else self._main_keys
        if action == "<":
            count = min(len(stack), numbers[0] if numbers else 1)
            del stack[len(stack) - count :]
            return _POP_KITTY_KEYS * count
        flags, popped = numbers[0] if numbers else 0, ""
        if stack and (action == "=" or len(stack) == _MOST_KITTY_LEVELS):
            before, popped = stack.pop(), _POP_KITTY_KEYS
        else:
            before = 0
        if numbers[1:] == [2]:
            flags = before | flags
        elif numbers[1:] == [3]:
            flags = before & ~flags
        self.has_had_reports = True
        stack.append(flags & 0b11111)  # The protocol has five flags.
        return popped + _push_kitty_keys(stack[-1:])


def _numbers(sequence: str) -> list[int]:
    return [int(digits) for digits in re.findall("[0-9]+", sequence)]


def _private_mode(mode: int, on: bool) -> str:
    return f"\x1b[?{mode}{'h' if on else 'l'}"


def _push_kitty_keys(stack: list[int]) -> str:
    return "".join(f"\x1b[>{flags}u" for flags in stack)


def _in_place(effect: Effect, sequence: str) -> str:
    """Setting the margins also moves the cursor to the top, so it is saved and put back."""
    return f"\x1b7{sequence}\x1b8" if effect is Effect.SETS_MARGINS else sequence
