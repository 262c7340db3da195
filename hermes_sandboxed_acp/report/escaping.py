"""Makes untrusted text safe to show: it stays readable, and nothing in it takes effect.

A terminal obeys escape codes, which can redraw the screen or write to the clipboard. A CI runner
obeys commands that it finds in a job's log. A summary page renders Markdown and HTML. The agent
controls its reply and the names of its files, so all of those pass through here first.
"""

import re

_ACTIVE_CHARACTER = (
    # These are the controls, except tab and line feed. GitLab's section markers need them too.
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f"
    # These reverse the direction of text, break a line or are invisible.
    r"\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f"
    # No stream can encode a lone surrogate.
    r"\ud800-\udfff]"
)
# GitHub reads `::name` as a command at the start of a line, after any blanks.
_LINE_COMMAND = r"(?m)^([^\S\n]*+):(?=:)"
# GitHub reads `##[name]` anywhere in a line, and Azure Pipelines `##vso[name]`.
_INLINE_COMMAND = r"##(?=\[|vso\[)"
# A chunk that ends like this could be the start of a CRLF or of an inline command.
_UNFINISHED = r"(?:\r|#{1,2}|##v|##vs|##vso)\Z"
_PUNCTUATION = r"[!-/:-@\[-`{-~]"
# A backslash does not reliably escape these in HTML or in a table.
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "|": "&#124;", "\\": "&#92;"}


def _spelled_out(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def _escaped_for_markdown(match: re.Match[str]) -> str:
    return _ENTITIES.get(match[0], "\\" + match[0])


def terminal(text: str) -> str:
    r"""Escape text for a terminal or a CI log. Line breaks and tabs stay.

    The escape character is shown as `\x1b`, and a line `::error::x` as `\::error::x`.
    """
    text = text.replace("\r\n", "\n")
    # Each pattern is tried only after a cheaper test, because a reply can be many megabytes.
    if not (text.isascii() and text.replace("\n", "").replace("\t", "").isprintable()):
        text = re.sub(_ACTIVE_CHARACTER, _spelled_out, text)
    if "::" in text:
        text = re.sub(_LINE_COMMAND, r"\1\\:", text)
    if "##" in text:
        text = re.sub(_INLINE_COMMAND, r"##\\", text)
    return text


def line(text: str) -> str:
    """Escape a name or a title as `terminal` does, and keep it on one line."""
    return terminal(text.replace("\r", "\\r").replace("\n", "\\n").replace("\t", "\\t"))


def markdown(text: str) -> str:
    """Escape text for a paragraph or a table cell: no markup, HTML, link, mention or emoji."""
    escaped = re.sub(_PUNCTUATION, _escaped_for_markdown, line(text).strip())
    # GitHub links addresses and mentions after it has read the escapes. An empty HTML comment
    # splits them, and is not shown.
    return re.sub(r"(\\[@#:]|(?i:www)(?=\\\.))(?=\S)", r"\1<!---->", escaped)


class TerminalStream:
    """`terminal` for text that arrives in pieces, where a command may straddle two of them."""

    def __init__(self) -> None:
        self._held = ""
        # A `::` is a command only if nothing but blanks has been shown on this line.
        self._line_is_blank = True

    def feed(self, chunk: str) -> str:
        """Return what can be shown now. Characters that could begin a command are held back."""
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
        """Return what was held back, at the end of the text."""
        held, self._held = self._held, ""
        return self._show(held)

    def _show(self, text: str) -> str:
        # In mid-line, a letter in front keeps `terminal` from taking this for the start of a line.
        shown = terminal(text) if self._line_is_blank else terminal("x" + text)[1:]
        _, newline, last_line = shown.rpartition("\n")
        self._line_is_blank = bool(newline or self._line_is_blank) and not last_line.strip()
        return shown
