"""Reads a client's first bytes: which protocol it speaks, and which host its TLS greeting names."""

import re
from typing import Literal

from .hosts import Endpoint, Refused, check_same_host, is_address

MAX_GREETING = 64 << 10
MAX_FIRST_LINE = 16 << 10

_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME = 22, 1, 0
# Any TLS record, and the SSL 2 framing in which some servers still accept a greeting that has no name.
_TLS = re.compile(rb"[\x14-\x18]\x03|[\x80-\xff].\x01\x03", re.DOTALL)
_TLS_SO_FAR = re.compile(rb"[\x14-\x18]|[\x80-\xff](.\x01?)?", re.DOTALL)
# Looser than the standard, as servers are. HTTP/2's preface is left out: we cannot read what follows it.
_HTTP = re.compile(
    rb"(?!PRI \* HTTP/2)\s*+[!-~]{1,32}+[ \t][^\n]*HTTP/[0-9.]++[ \t\r]*+\n", re.IGNORECASE
)
_HTTP_SO_FAR = re.compile(rb"\s*+([!-~]{1,32}+([ \t][^\n]*)?)?")


def protocol_of(start: bytes) -> Literal["tls", "http", "other"] | None:
    """None until there are enough bytes to tell."""
    if _TLS.match(start):
        return "tls"
    if _HTTP.match(start):
        return "http"
    return None if _TLS_SO_FAR.fullmatch(start) or _HTTP_SO_FAR.fullmatch(start) else "other"


class _Fields:
    def __init__(self, data: bytes) -> None:
        self.rest = memoryview(data)

    def take(self, size: int) -> bytes:
        if size > len(self.rest):
            raise ValueError
        taken, self.rest = self.rest[:size], self.rest[size:]
        return bytes(taken)

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def sized(self, size_of_length: int) -> bytes:
        return self.take(self.number(size_of_length))


def _server_names(hello: bytes) -> list[bytes]:
    fields = _Fields(hello)
    fields.take(2 + 32)  # version, random
    for size_of_length in (1, 2, 1):  # session, ciphers, compression
        fields.sized(size_of_length)
    extensions, names = _Fields(fields.sized(2) if fields.rest else b""), []
    while extensions.rest:
        kind, body = extensions.number(2), extensions.sized(2)
        if kind == _SERVER_NAME:
            entries = _Fields(_Fields(body).sized(2))
            while entries.rest:
                entries.take(1)
                names.append(entries.sized(2))
    return names


class ClientHello:
    """Collects a ClientHello, however it is cut into records and packets, and checks the name in it."""

    def __init__(self, target: Endpoint) -> None:
        self._target = target
        self.received = bytearray()
        self._next_record = 0
        self._message = bytearray()

    def feed(self, data: bytes) -> bool:
        """True once the greeting is whole and names the target. Raises Refused."""
        self.received += data
        while header := self.received[self._next_record : self._next_record + 5]:
            if header[0] != _HANDSHAKE:
                raise Refused(self._target, "the connection does not open with a TLS greeting")
            start, end = self._next_record + 5, self._next_record + 5 + int.from_bytes(header[3:])
            if end > MAX_GREETING:
                raise Refused(self._target, f"the TLS greeting is longer than {MAX_GREETING} bytes")
            if end > len(self.received):
                break
            self._message += self.received[start:end]
            self._next_record = end
            if len(self._message) >= 4 + int.from_bytes(self._message[1:4]):
                self._check()
                return True
        return False

    def _check(self) -> None:
        try:
            message = _Fields(bytes(self._message))
            if message.number(1) != _CLIENT_HELLO:
                raise ValueError
            names = _server_names(message.sized(3))
        except ValueError:
            raise Refused(self._target, "the TLS greeting is malformed") from None
        if not names and not is_address(self._target.host):  # TLS has no name for an address
            raise Refused(self._target, "the TLS greeting names no host")
        for name in names:
            check_same_host(self._target, name.decode("latin-1"), "the TLS greeting")
