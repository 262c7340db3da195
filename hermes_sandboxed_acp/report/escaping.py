"""Makes others' text safe to show: it stays readable, and nothing in it takes effect."""

import re

# Controls (which also carry GitLab's section markers), direction overrides, line separators, invisible tags, and
# surrogates, which no stream can encode.
_ACTIVE = (
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff"
    r"\U000e0000-\U000e007f]"
)
# GitHub reads `::name` at the start of a line, after any blanks, and `##[name]` anywhere; Azure has `##vso[`.
_LINE_COMMAND = r"(?m)^([^\S\n]*+):(?=:)"
_INLINE_COMMAND = r"##(?=\[|vso\[)"
_UNFINISHED = r"(?:\r|#{1,2}|##v|##vs|##vso)\Z"


def _spelled(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def terminal(text: str) -> str:
    """For a terminal or a CI log. Keeps line breaks and tabs, and spells out every other control: `\\x1b`."""
    text = text.replace("\r\n", "\n")
    if not (text.isascii() and text.replace("\n", "").replace("\t", "").isprintable()):
        text = re.sub(_ACTIVE, _spelled, text)
    if "::" in text:
        text = re.sub(_LINE_COMMAND, r"\1\\:", text)
    if "##" in text:
        text = re.sub(_INLINE_COMMAND, r"##\\", text)
    return text


def line(text: str) -> str:
    """As `terminal`, on one line: for names and titles."""
    return terminal(text.replace("\r", "\\r").replace("\n", "\\n").replace("\t", "\\t"))


def markdown(text: str) -> str:
    """For running text or a table cell: one line with no markup, HTML, link, mention or emoji code."""
    escaped = re.sub(
        r"[!-/:-@\[-`{-~]", lambda mark: _MARKS.get(mark[0], "\\" + mark[0]), line(text).strip()
    )
    # GitHub links addresses and mentions after it has read the escapes; an empty comment splits the text first.
    return re.sub(r"(\\[@#:]|(?i:www)(?=\\\.))(?=\S)", r"\1<!---->", escaped)


_MARKS = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "|": "&#124;", "\\": "&#92;"}


class TerminalStream:
    """`terminal` for text that arrives in pieces, where a command may straddle two of them."""

    def __init__(self) -> None:
        self._held = ""
        self._line_is_blank = True

    def feed(self, chunk: str) -> str:
        """What can be shown now. The few characters that could begin a command wait for `feed` or `flush`."""
        text = self._held + chunk
        _, newline, last_line = text.rpartition("\n")
        if (newline or self._line_is_blank) and last_line.lstrip() == ":":
            held = 1
        else:
            unfinished = re.search(_UNFINISHED, text[-5:])
            held = len(unfinished[0]) if unfinished else 0
        self._held = text[len(text) - held :]
        return self._show(text[: len(text) - held])

    def flush(self) -> str:
        """The rest, at the end of the text."""
        held, self._held = self._held, ""
        return self._show(held)

    def _show(self, text: str) -> str:
        shown = terminal(text) if self._line_is_blank else terminal("x" + text)[1:]
        _, newline, last_line = shown.rpartition("\n")
        self._line_is_blank = bool(newline or self._line_is_blank) and not last_line.strip()
        return shown
