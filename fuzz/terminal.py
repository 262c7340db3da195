"""What must hold of the filter of `exec --tty`. Its own tables are not used to judge it."""

import re
import unicodedata

import pyte

from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.policy.terminal.output_filter import OutputFilter

# It begins like the end of a sequence, so masking it carelessly would make another.
_SECRET = "6n-open-sesame"

SEEDS = [
    b"plain text\r\n",
    "caf\xe9 \u6f22\t".encode(),
    _SECRET.encode(),
    b"\x1b[1;38;5;200;48:2::1:2:3m\x1b[2;3H\x1b[K",
    b"\x1b[?1049;1000;7;25h\x1b[?7;25l\x1b[2;5r\x1b[4h\x1b=\x1b[5 q",
    b"\x1b[>1u\x1b[=5;2u\x1b[<u\x1b[>4;2m",
    b"\x1b[6n\x1b[c\x1b[5n\x1b]11;?\x07",
    b"\x1b]52;c;eA==\x07\x1b]2;title\x1b\\\x1b[21t",
    b"\x1bP$qm\x1b\\\x1bPtmux;\x1b\x1b]8;;x\x07\x1b\\",
    b"\x9b6n\xc2\x9b6n\x05\x1b[2\x001t",
    b"\x1b(0lqk\x1b(B\x1b)0\x0eq\x0f\x1bc",
    b"\x1b[" + b"1;" * 127,
]

# This is the grammar of ECMA-48, with the one string that may pass.
_WHOLE_SEQUENCE = re.compile(
    r"\x1b(?:\[(?P<prefix>[<=>?]?)(?P<numbers>[0-9:;]*)(?P<final> ?[@-~])"
    r"|[78=>DEM]|\]1[01];\?(?:\x07|\x1b\\))"
)
_FINALS = {
    "": {*"@ABCDEFGHIJKLMPSTXZ`abcdefhlmnrsu", " q"},
    "?": set("hlu"),
    ">": set("cmu"),
    "<": set("u"),
}
_HARMLESS_MODES = {1, 7, 25, 1000, 1002, 1003, 1004, 1006, 1049, 2004, 2026}


class _Terminal(pyte.Screen):
    """Another project's terminal, which keeps what it would type."""

    def __init__(self):
        super().__init__(12, 6)
        self.typed = []

    def write_process_input(self, data):
        self.typed.append(data)

    def lasting_state(self):
        margins = self.margins or (0, self.lines - 1)
        style = self.cursor.attrs
        return (self.mode, tuple(margins), style, self.title, self.icon_name, self.tabstops)


def _filtered(chunks):
    output = OutputFilter(Redactor([_SECRET]))
    shown = "".join(map(output.feed, chunks)) + output.release()
    return shown, output.modes.undo()


def _check_grammar(shown):
    for found in _WHOLE_SEQUENCE.finditer(shown):
        prefix, numbers, final = found.groups()
        if final:
            assert final in _FINALS[prefix] and not re.search("[0-9]{5}", numbers), found
            assert final != "n" or numbers == "6", found
        if final in ("h", "l"):
            assert int(numbers) in (_HARMLESS_MODES if prefix else {4}), found
    controls = {c for c in _WHOLE_SEQUENCE.sub("", shown) if unicodedata.category(c) == "Cc"}
    assert controls <= set("\a\b\t\n\r")


def _known_to_pyte(found):
    """pyte lacks the keyboard protocols and colons, and takes a colour's question for a title."""
    is_unknown = re.match(r"\x1b(\]|\[[<>]|\[\?u|.*:)", found[0])
    return "" if is_unknown else found[0]


def check_terminal(data):
    """Only harmless, whole sequences come out, however the bytes arrive, and they can be undone."""
    shown, undo = _filtered([data])
    size = len(data) % 7 + 1
    in_pieces = _filtered(data[start : start + size] for start in range(0, len(data), size))
    for text in (shown, in_pieces[0]):
        _check_grammar(text + undo)
        assert not any(_SECRET in run for run in _WHOLE_SEQUENCE.sub("\0", text).split("\0"))
    # Up to three characters of a secret are shown before it is recognised.
    assert in_pieces == (shown, undo) or ("[REDACTED]" in shown and in_pieces[1] == undo)

    terminal = _Terminal()
    stream = pyte.Stream(terminal)
    stream.feed(_WHOLE_SEQUENCE.sub(_known_to_pyte, shown + undo))
    assert terminal.lasting_state() == _Terminal().lasting_state()
    assert all(re.fullmatch(r"\x1b\[(\d+;\d+R|\?6c)", answer) for answer in terminal.typed)
    # The terminal is not within a sequence, so it shows what comes next.
    stream.feed("\x1b[H\x1b[2Jours")
    assert terminal.display[0].startswith("ours")
    return shown.encode() != data
