"""Reads a sign-in command's terminal output, and what passes between the user's browser and that command."""

import codecs
import re
from urllib.parse import unquote

from ..report import escaping

_MAX_HELD = 16 << 10
_ESCAPE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # colours, cursor movement, queries
    r"|\x1b[\]PX^_][^\x07\x1b]*(?:\x07|\x1b\\)"  # titles, the clipboard, links and other strings
    r"|\x1b(?![\[\]PX^_])[ -/]*[0-~]"
)
_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b]*\x1b?|[ -/]*)\Z")
_LOOPBACK = r"http://(?:localhost|127\.0\.0\.1|\[::1\]):([0-9]{4,5})(?![0-9])"
_CALLBACK = re.compile(f"[?&][a-z_]*(?:redirect|callback)[a-z_]*={_LOOPBACK}", re.IGNORECASE)
_ERASE = "\b \b"
# Cookies and saved passwords belong to a host name, whatever the port, so most are meant for other local servers.
_BROWSER_HEADERS = (b"host", b"content-type", b"content-length", b"origin", b"accept")
_REDIRECT = re.compile(rb"\nlocation:[ \t]*([!-~]+)[ \t]*\r?\n", re.IGNORECASE)


class PlainScreen:
    """A terminal program's output as plain text. Escape codes are dropped, and what is left is made inert."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._inert = escaping.TerminalStream()
        self._held = ""

    def feed(self, data: bytes) -> str:
        text, self._held = self._held + self._decoder.decode(data), ""
        if unfinished := _UNFINISHED_ESCAPE.search(text, max(0, len(text) - _MAX_HELD)):
            text, self._held = text[: unfinished.start()], unfinished[0]
        text = _ESCAPE.sub(_spacing, text).replace("\r", "").replace("\a", "")
        return _ERASE.join(map(self._inert.feed, text.split(_ERASE)))  # the echo of Backspace

    def flush(self) -> str:
        return self._inert.flush()


def _spacing(escape: re.Match[str]) -> str:
    """Full-screen programs separate words and lines by moving the cursor."""
    return (
        {"C": " ", "G": " ", "H": "\n"}.get(escape[0][-1], "")
        if escape[0].startswith("\x1b[")
        else ""
    )


class CallbackFinder:
    """The loopback ports to which the URLs in a stream of text ask the browser to return."""

    def __init__(self) -> None:
        self._word = ""

    def feed(self, text: str) -> list[int]:
        *words, last = re.split(r"\s", self._word + text)
        self._word = last[-_MAX_HELD:]
        ports = [int(port) for word in words for port in _CALLBACK.findall(unquote(word))]
        return [port for port in ports if 1024 <= port < 1 << 16]


def request_for_the_command(head: bytes) -> bytes:
    first, *lines = head.strip().splitlines() or [b""]
    kept = [line for line in lines if line.partition(b":")[0].lower() in _BROWSER_HEADERS]
    return b"\r\n".join([first, *kept, b"Connection: close", b"", b""])


def reply_for_the_browser(head: bytes, port: int) -> bytes:
    """Our own page: one from the container would run its scripts as `localhost` in the user's browser."""
    status = int(found[1]) if (found := re.match(rb"HTTP/1\.[01] ([2-5][0-9][0-9])", head)) else 502
    location = found[1].decode() if (found := _REDIRECT.search(head)) else ""
    absolute = re.match(f"{_LOOPBACK}/", location)
    stays_here = int(absolute[1]) == port if absolute else re.match(r"/(?![/\\])", location)
    if 300 <= status < 400 and stays_here:
        start, text = f"302 Found\r\nLocation: {location}", ""
    elif status < 400:
        start, text = "200 OK", "The agent has received the sign-in. Return to the terminal.\n"
    else:
        start, text = (
            f"{status} Error",
            f"The agent did not accept this (status {status}). See the terminal.\n",
        )
    headers = f"Content-Type: text/plain\r\nContent-Length: {len(text)}\r\nConnection: close"
    return f"HTTP/1.1 {start}\r\n{headers}\r\n\r\n{text}".encode()
