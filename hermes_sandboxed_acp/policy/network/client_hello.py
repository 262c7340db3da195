"""Reads a client's first bytes: which protocol it speaks, and which hosts its ClientHello names.

An allowed address often serves many sites, and picks one by the name that the client sends in TLS
(the server name indication) or in HTTP. This module only finds that name; `decision.py` judges it.
"""

import re
from typing import Literal

Protocol = Literal["tls", "http", "other"]

MAX_CLIENT_HELLO = 64 << 10
MAX_FIRST_LINE = 16 << 10

# The numbers of a record type, a handshake message and two extensions (RFC 8446, 6066 and 7301).
_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME, _ALPN = 22, 1, 0, 16
# A record starts with its type (1 byte), a version (2) and its length (2).
_RECORD_HEADER = 5
# A handshake message starts with its type (1 byte) and its length (3).
_MESSAGE_HEADER = 4

# This matches any TLS record. It also matches the SSL 2 framing, in which some servers still accept
# a ClientHello that names no host. Each `_SO_FAR` pattern matches what could yet become a match.
_TLS = re.compile(rb"[\x14-\x18]\x03|[\x80-\xff].\x01\x03", re.DOTALL)
_TLS_SO_FAR = re.compile(rb"[\x14-\x18]|[\x80-\xff](.\x01?)?", re.DOTALL)
# This is looser than the standard, because servers are: whatever one of them might take for HTTP
# must go to h11 and be checked. HTTP/2's preface is left out, as we cannot read what follows it.
_HTTP = re.compile(
    rb"(?!PRI \* HTTP/2)\s*+[!-~]{1,32}+[ \t][^\n]*HTTP/[0-9.]++[ \t\r]*+\n", re.IGNORECASE
)
_HTTP_SO_FAR = re.compile(rb"\s*+([!-~]{1,32}+([ \t][^\n]*)?)?")


def protocol_of(start: bytes) -> Protocol | None:
    r"""The protocol that these first bytes show, or None until there are enough to tell.

    >>> [protocol_of(start) for start in (b"GET /", b"GET / HTTP/1.1\r\n", b"EHLO me\r\n")]
    [None, 'http', 'other']
    """
    if _TLS.match(start):
        return "tls"
    if _HTTP.match(start):
        return "http"
    return None if _TLS_SO_FAR.fullmatch(start) or _HTTP_SO_FAR.fullmatch(start) else "other"


class ClientHelloReader:
    """Collects a ClientHello, however it is cut into records and packets."""

    def __init__(self) -> None:
        self.received = bytearray()  # all that was fed, to be replayed to the server
        self.offered: tuple[str, ...] = ()  # the protocols that a whole message offers, as `h2`
        self._next_record = 0
        self._message = bytearray()

    def feed(self, data: bytes) -> tuple[str, ...] | None:
        """The server names once the message is whole, and None before. Raises ValueError."""
        self.received += data
        while header := self.received[self._next_record : self._next_record + _RECORD_HEADER]:
            if header[0] != _HANDSHAKE:
                raise ValueError("the connection does not open with a TLS ClientHello")
            start = self._next_record + _RECORD_HEADER
            end = start + int.from_bytes(header[3:])
            if end > MAX_CLIENT_HELLO:
                raise ValueError(f"the TLS ClientHello is longer than {MAX_CLIENT_HELLO} bytes")
            if end > len(self.received):
                break
            self._message += self.received[start:end]
            self._next_record = end
            length = int.from_bytes(self._message[1:_MESSAGE_HEADER])
            if len(self._message) >= _MESSAGE_HEADER + length:
                names, self.offered = _names_and_protocols(bytes(self._message))
                return names
        return None


class _Cursor:
    """Reads TLS's fixed-size and length-prefixed fields, and never past the end."""

    def __init__(self, data: bytes) -> None:
        self.rest = memoryview(data)

    def take(self, size: int) -> bytes:
        if size > len(self.rest):
            raise ValueError("the TLS ClientHello is malformed")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return bytes(taken)

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def vector(self, size_of_length: int) -> bytes:
        return self.take(self.number(size_of_length))


def _names_and_protocols(message: bytes) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Every name, although the standard permits one: servers differ in which of two they use."""
    handshake = _Cursor(message)
    if handshake.number(1) != _CLIENT_HELLO:
        raise ValueError("the TLS ClientHello is malformed")
    hello = _Cursor(handshake.vector(3))
    hello.take(2 + 32)  # the version and the random bytes
    for size_of_length in (1, 2, 1):  # the session id, cipher suites and compression methods
        hello.vector(size_of_length)

    names, protocols = [], []
    extensions = _Cursor(hello.vector(2) if hello.rest else b"")
    while extensions.rest:
        kind, content = extensions.number(2), extensions.vector(2)
        if kind == _SERVER_NAME:
            entries = _Cursor(_Cursor(content).vector(2))
            while entries.rest:
                entries.take(1)  # the type of name, of which only one was ever defined
                names.append(entries.vector(2).decode("latin-1"))
        elif kind == _ALPN:
            entries = _Cursor(_Cursor(content).vector(2))
            while entries.rest:
                protocols.append(entries.vector(1).decode("latin-1"))
    return tuple(names), tuple(protocols)
