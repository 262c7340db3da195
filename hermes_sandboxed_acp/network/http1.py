"""HTTP/1.1 over a Duplex. h11 parses every head that this package reads, whoever sent it."""

import string
from http import HTTPStatus
from typing import Any
from urllib.parse import quote_from_bytes, unquote

import h11

from ..channel.wire import Duplex
from .streams import Failure, PrefixedStream

MAX_HEAD = 64 << 10

# A percent sign is escaped too, so that unescaping gives back exactly what the client sent.
_LEFT_UNESCAPED = " " + string.punctuation.replace("%", "")


class HttpPeer:
    """One end of an HTTP conversation: h11's state machine, joined to a stream."""

    def __init__(self, our_role: Any, stream: Duplex) -> None:
        self.http, self.stream = h11.Connection(our_role, MAX_HEAD), stream
        self._queued: list[bytes] = []

    async def receive(self, relaying_to: "HttpPeer | None" = None) -> Any:
        """The next h11 event. Raises h11.RemoteProtocolError.

        Before any wait, what is queued for `relaying_to` goes out. So what came in one piece leaves
        in one, and nothing is delayed.
        """
        while (event := self.http.next_event()) is h11.NEED_DATA:
            if relaying_to:
                await relaying_to.flush()
            self.http.receive_data(await self.stream.read())
        return event

    async def receive_response(self, limit: int) -> tuple[h11.Response, bytes]:
        """The final head and the whole body. Raises h11.RemoteProtocolError or Failure."""
        while not isinstance(head := await self.receive(), h11.Response):
            if not isinstance(head, h11.InformationalResponse):
                raise h11.RemoteProtocolError("there is no response")
        body = bytearray()
        while isinstance(event := await self.receive(), h11.Data):
            body += event.data
            if len(body) > limit:
                raise Failure(502, f"The server's answer is longer than {limit} bytes.")
        return head, bytes(body)

    async def respond(self, status: int, content_type: bytes, body: bytes) -> None:
        headers = [(b"Content-Type", content_type), (b"Content-Length", b"%d" % len(body))]
        self.queue(h11.Response(status_code=status, headers=headers))
        self.queue(h11.Data(body))
        await self.send(h11.EndOfMessage())

    def queue(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            self._queued.append(data)

    async def flush(self) -> None:
        if self._queued:
            data, self._queued = b"".join(self._queued), []
            await self.stream.write(data)

    async def send(self, event: h11.Event) -> None:
        self.queue(event)
        await self.flush()

    def after_switch(self) -> Duplex:
        """The stream once it has left HTTP, starting with what h11 had read ahead."""
        return PrefixedStream(self.http.trailing_data[0], self.stream)


async def read_head(stream: Duplex) -> tuple[bytes, bytes]:
    """The bytes up to the first blank line, still unparsed, and those that came after it."""
    received = bytearray()
    while len(received) <= MAX_HEAD:
        if not (data := await stream.read()):
            raise ConnectionResetError("the connection ended within an HTTP head")
        # The blank line may have begun in the last two bytes of the previous read.
        start = max(0, len(received) - 2)
        received += data
        ends = []
        for blank_line in (b"\n\r\n", b"\n\n"):
            if (position := received.find(blank_line, start, MAX_HEAD)) >= 0:
                ends.append(position + len(blank_line))
        if ends:
            return bytes(received[: min(ends)]), bytes(received[min(ends) :])
    raise head_too_long()


def parse_request(head: bytes) -> h11.Request:
    """Raises Failure."""
    parser = h11.Connection(h11.SERVER, MAX_HEAD)
    parser.receive_data(head)
    try:
        request = parser.next_event()
    except h11.RemoteProtocolError as error:
        raise invalid_request(error.error_status_hint) from None
    if not isinstance(request, h11.Request):
        raise invalid_request()
    return request


def parse_request_line(head: bytes) -> tuple[bytes, str]:
    r"""The method and target of a request to the proxy. Raises Failure.

    h11 is shown the first line alone, as HTTP/1.0, because clients send CONNECT without the Host
    header that HTTP/1.1 demands. Bytes outside ASCII are escaped for it, so that a name in Unicode
    reaches the policy and gets a proper answer.

    >>> parse_request_line("CONNECT bücher.example:443 HTTP/1.1\r\n\r\n".encode())
    (b'CONNECT', 'bücher.example:443')
    """
    line = head.partition(b"\n")[0].removesuffix(b"\r")
    escaped = quote_from_bytes(line, _LEFT_UNESCAPED).replace(" HTTP/1.1", " HTTP/1.0")
    request = parse_request(f"{escaped}\r\n\r\n".encode())
    return request.method, unquote(request.target)


def parse_response(head: bytes) -> h11.Response | None:
    """The final response that `head` holds, or None if it holds anything else."""
    parser = h11.Connection(h11.CLIENT, MAX_HEAD)
    parser.receive_data(head)
    try:
        response = parser.next_event()
    except h11.RemoteProtocolError:
        return None
    return response if isinstance(response, h11.Response) else None


def invalid_request(status: int = HTTPStatus.BAD_REQUEST) -> Failure:
    """h11's own message is never shown, because it quotes the input, which may hold a key."""
    return Failure(status, "The request is not valid HTTP/1.1.")


def head_too_long() -> Failure:
    return Failure(431, f"The HTTP head is longer than {MAX_HEAD} bytes.")


def error_response(status: HTTPStatus, text: str) -> bytes:
    """A whole plain-text response, after which the connection closes."""
    body = f"{text}\n".encode()
    head = (
        f"HTTP/1.1 {status.value} {status.phrase}\r\n"
        "Content-Type: text/plain; charset=utf-8\r\n"
        f"Content-Length: {len(body)}\r\n"
        "Connection: close\r\n\r\n"
    )
    return head.encode() + body
