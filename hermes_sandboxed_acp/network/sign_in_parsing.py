"""Parses what comes out of a sign-in command: its terminal output, and its answer to the browser.

Both come from the container and are shown on the host, so neither is passed on as it is (G4).
"""

import codecs
import re
from urllib.parse import unquote

from ..report import escaping
from .http1 import parse_request, parse_response

# An unfinished escape sequence or word is kept for the next read, up to this length.
_MAX_HELD = 16 << 10
_ESCAPE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # colours, cursor movement, queries
    r"|\x1b[\]PX^_][^\x07\x1b]*(?:\x07|\x1b\\)"  # titles, the clipboard, links and other strings
    r"|\x1b(?![\[\]PX^_])[ -/]*[0-~]"
)
_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b]*\x1b?|[ -/]*)\Z")
_LOOPBACK = r"http://(?:localhost|127\.0\.0\.1|\[::1\]):([0-9]{4,5})(?![0-9])"
_CALLBACK = re.compile(f"[?&][a-z_]*(?:redirect|callback)[a-z_]*={_LOOPBACK}", re.IGNORECASE)
# A terminal shows Backspace this way. It is the only cursor movement that we let through.
_ERASE = "\b \b"
# Only these headers go in. Cookies and saved passwords belong to a host name, whatever the port,
# so those for `localhost` are mostly meant for the user's other local servers.
_BROWSER_HEADERS = (b"host", b"content-type", b"content-length", b"origin", b"accept")
_VISIBLE_ASCII = re.compile(rb"[!-~]+")


class PlainScreen:
    """Turns a terminal program's output into plain text.

    Escape sequences are dropped, and any control character that is left is escaped.
    """

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._escaper = escaping.TerminalStream()
        self._held = ""

    def feed(self, data: bytes) -> str:
        text, self._held = self._held + self._decoder.decode(data), ""
        if unfinished := _UNFINISHED_ESCAPE.search(text, max(0, len(text) - _MAX_HELD)):
            text, self._held = text[: unfinished.start()], unfinished[0]
        text = _ESCAPE.sub(_spacing, text).replace("\r", "").replace("\a", "")
        return _ERASE.join(map(self._escaper.feed, text.split(_ERASE)))

    def flush(self) -> str:
        return self._escaper.flush()


def _spacing(escape: re.Match[str]) -> str:
    """Full-screen programs separate words and lines by moving the cursor."""
    sequence = escape[0]
    if not sequence.startswith("\x1b["):
        return ""
    # C moves forward, G to a column, and H to a row and column.
    return {"C": " ", "G": " ", "H": "\n"}.get(sequence[-1], "")


class CallbackFinder:
    """Finds the loopback ports to which the URLs in a stream of text ask the browser to return.

    >>> CallbackFinder().feed("Open https://a.test/?redirect_uri=http://localhost:1455/done now")
    [1455]
    """

    def __init__(self) -> None:
        self._word = ""

    def feed(self, text: str) -> list[int]:
        *words, last = re.split(r"\s", self._word + text)
        self._word = last[-_MAX_HELD:]
        ports = [int(port) for word in words for port in _CALLBACK.findall(unquote(word))]
        return [port for port in ports if 1024 <= port < 1 << 16]


def request_for_the_command(head: bytes) -> bytes:
    """The head of the browser's request, as the container may see it. Raises Failure."""
    request = parse_request(head)
    lines = [b"%b %b HTTP/%b" % (request.method, request.target, request.http_version)]
    for name, value in request.headers.raw_items():
        if name.lower() in _BROWSER_HEADERS:
            lines.append(b"%b: %b" % (name, value))
    return b"\r\n".join([*lines, b"Connection: close", b"", b""])


def reply_for_the_browser(head: bytes, port: int) -> bytes:
    """Our own page, which says only whether the command accepted the request.

    A page from the container would run its scripts as `localhost` in the user's browser.
    """
    response = parse_response(head)
    status = response.status_code if response and response.status_code < 600 else 502
    location = dict(response.headers).get(b"location", b"") if response else b""
    if 300 <= status < 400 and _stays_on_port(location, port):
        start, text = f"302 Found\r\nLocation: {location.decode()}", ""
    elif status < 400:
        start, text = "200 OK", "The agent has received the sign-in. Return to the terminal.\n"
    else:
        start = f"{status} Error"
        text = f"The agent did not accept this (status {status}). See the terminal.\n"
    headers = f"Content-Type: text/plain\r\nContent-Length: {len(text)}\r\nConnection: close"
    return f"HTTP/1.1 {start}\r\n{headers}\r\n\r\n{text}".encode()


def _stays_on_port(location: bytes, port: int) -> bool:
    """A redirect to anywhere else would let the container make the browser send a request there."""
    if not _VISIBLE_ASCII.fullmatch(location):
        return False
    if absolute := re.match(f"{_LOOPBACK}/", location.decode()):
        return int(absolute[1]) == port
    # To a browser, a second slash or a backslash starts another host's name.
    return bool(re.match(rb"/(?![/\\])", location))
