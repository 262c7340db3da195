r"""Turns a program's output into what the user's terminal may get.

    feed(b"\x1b[1mbold\x1b]52;c;eA==\x07\x1b[")  ->  "\x1b[1mbold"
    feed(b"0m")                                  ->  "\x1b[0m"

The cutting need not agree with any terminal's. Where it differs, a rest of a sequence is shown as
text, which has no effect: no escape character comes out but at the start of an allowed sequence.
"""

import codecs
import re

from ..secrets.redaction import Redactor
from ..secrets.stream_masking import StreamMasker
from .allowed import LONGEST_SEQUENCE, Effect, effect_of
from .modes import CLEAR_SCREEN, Modes

# We keep this question to ourselves, so that its answer marks the end of all the program's.
STATUS_QUESTION, STATUS_ANSWER = "\x1b[5n", b"\x1b[0n"

_FULL_RESET = "\x1bc"
_TO_A_COLUMN = "CGHIf`a"  # The sequences that end in these move the cursor sideways.

# A string, such as a title, also ends with its line. One that is never closed hides no more.
_STRING = r"\x1b[\]PX^_k][^\x07\x1b\n\x18\x1a\x9c]*+"
_PIECE = re.compile(
    # Text includes the bell, backspace, tab, line feed and carriage return.
    r"(?P<text>[^\x00-\x06\x0b\x0c\x0e-\x1f\x7f-\x9f]++)"
    rf"|(?P<unfinished>(?:{_STRING}\x1b?|\x1b\[[ -?]*+|\x1b[ -/]*+)\Z)"
    rf"|{_STRING}(?:\x07|\x1b\\)?"
    r"|\x1b\[[ -?]*+[@-~]?"
    r"|\x1b[ -/]*+[0-~]?"
    r"|[\x00-\x1f\x7f-\x9f]"
)

# Boxes are drawn by switching to a character set in which these letters stand for lines.
_LINE_DRAWING = str.maketrans("`afgjklmnopqrstuvwxyz{|}~", "◆▒°±┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·")
_SHIFTS = {"\x0f": "(", "\x0e": ")"}


class OutputFilter:
    """Filters one terminal's output, in pieces of any size, and masks the known secrets in it."""

    def __init__(self, redactor: Redactor) -> None:
        self.modes = Modes()
        # Whether the terminal may be about to type something that is meant for the program.
        self.expects_answers = False
        self.mid_line = False  # whether the main screen's cursor may be within a line
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        # Only text is masked. A mask that replaced the end of a sequence would make another.
        self._masker = StreamMasker(redactor)
        self._may_hold_text = False
        self._unfinished = ""
        self._character_sets = _CharacterSets()
        self._status_questions = 0

    def feed(self, data: bytes) -> str:
        output, self._unfinished = self._unfinished + self._decoder.decode(data), ""
        shown = []
        for piece in _PIECE.finditer(output):
            if piece.lastgroup == "text":
                shown.append(self._text(piece[0]))
            elif piece.lastgroup == "unfinished":
                self._unfinished = _shortened(piece[0])
            elif passed := self._sequence(piece[0]):
                shown += self.release(), passed
        return "".join(shown)

    def release(self) -> str:
        """The text that was held back because it might be the start of a secret."""
        if not self._may_hold_text:
            return ""
        self._may_hold_text = False
        return self._masker.flush()

    def take_answers(self) -> bytes:
        """What the program is to get from us, in the terminal's place."""
        count, self._status_questions = self._status_questions, 0
        return STATUS_ANSWER * count

    def _text(self, text: str) -> str:
        if not self.modes.on_alternate_screen and (visible := text.rstrip("\r\a")):
            self.mid_line = not visible.endswith("\n")
        self._may_hold_text = True
        return self._masker.feed(self._character_sets.translate(text))

    def _sequence(self, sequence: str) -> str:
        """What the terminal gets for a sequence or a control. It is empty for most."""
        effect = effect_of(sequence) if len(sequence) <= LONGEST_SEQUENCE else None
        if effect is None:
            return self._stand_in_for(sequence)
        if effect is Effect.DRAWS:
            self.mid_line |= sequence[-1] in _TO_A_COLUMN and not self.modes.on_alternate_screen
        elif effect is not Effect.ASKS:
            sequence = self.modes.change(effect, sequence)
        self.expects_answers |= effect is Effect.ASKS or self.modes.has_had_reports
        return sequence

    def _stand_in_for(self, sequence: str) -> str:
        """A few sequences that are not passed on are carried out here."""
        if sequence == _FULL_RESET:
            # The real one would also reset what the user has set, and erase their history.
            undo = self.modes.undo()
            self.modes, self._character_sets = Modes(), _CharacterSets()
            return undo + CLEAR_SCREEN
        if sequence == STATUS_QUESTION:
            self._status_questions += 1
        else:
            self._character_sets.switch(sequence)
        return ""


class _CharacterSets:
    """Draws boxes in Unicode. After a real switch, the Linux console would obey bytes of UTF-8."""

    def __init__(self) -> None:
        # There are two slots, named by the bracket of the sequence that fills them.
        self._draws_lines = {"(": False, ")": False}
        self._slot = "("

    def switch(self, sequence: str) -> None:
        if sequence in _SHIFTS:
            self._slot = _SHIFTS[sequence]
        elif sequence[1:2] in self._draws_lines:
            self._draws_lines[sequence[1]] = sequence[2:] == "0"

    def translate(self, text: str) -> str:
        return text.translate(_LINE_DRAWING) if self._draws_lines[self._slot] else text


def _shortened(unfinished: str) -> str:
    """A sequence that is too long stays so, and keeps its last character, which may end it."""
    if len(unfinished) <= LONGEST_SEQUENCE + 1:
        return unfinished
    return unfinished[: LONGEST_SEQUENCE + 1] + unfinished[-1]
