"""Carries HTTP/1.1 one request at a time, so that each is checked: plain HTTP, and the broker's decrypted streams."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import h11

from ..channel.wire import Duplex
from ..policy.network.credentials import Grant, Headers, grants_for, put_keys
from ..policy.network.hosts import (
    SCHEME_PORTS,
    Endpoint,
    Refused,
    check_same_host,
    requested,
    split_url,
)
from ..policy.secrets.response_masking import EchoMask, WebSocketMask
from .dialler import Dialler, Link
from .streams import MAX_HEAD, Failure, Replayed, both_ways, pump, stop

IDLE_SECONDS = 300.0

_FOR_THE_PROXY = (b"proxy-authorization", b"proxy-connection")
# A key could not be found in a compressed reply.
_COMPRESSION = (b"accept-encoding", b"te", b"sec-websocket-extensions")


class _Peer:
    def __init__(self, role: Any, stream: Duplex) -> None:
        self.http, self.stream = h11.Connection(role, MAX_HEAD), stream

    async def receive(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.stream.read())
        return event

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            await self.stream.write(data)

    def switched(self) -> Duplex:
        return Replayed(self.http.trailing_data[0], self.stream)


def _without(headers: Headers, names: Sequence[bytes]) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


class HttpRelay:
    """With a `target` the client thinks that it talks to that server; without, it talks to a proxy."""

    def __init__(
        self,
        client: Duplex,
        dialler: Dialler,
        grants: Sequence[Grant],
        explain: Callable[[Refused | Failure], bytes],
        *,
        target: Endpoint | None = None,
        encrypted: bool = False,
        unused_link: Link | None = None,
    ) -> None:
        self._client = _Peer(h11.SERVER, client)
        self._dialler, self._grants, self._explain = dialler, grants, explain
        self._target, self._encrypted, self._link = target, encrypted, unused_link

    async def run(self) -> None:
        try:
            while await self._exchange():
                self._client.http.start_next_cycle()
        except (Refused, Failure) as problem:
            await self._answer(problem)
        except h11.ProtocolError as error:
            # h11's own message quotes the input, which may hold a key.
            if self._client.http.their_state is h11.ERROR:
                await self._answer(
                    Failure(error.error_status_hint, "The request is not valid HTTP/1.1.")
                )
            else:
                await self._answer(
                    Failure(502, "The server closed the connection or did not answer in HTTP/1.1.")
                )
        finally:
            self._hang_up()

    async def _answer(self, problem: Refused | Failure) -> None:
        answer = self._explain(problem)
        if self._client.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            await self._client.stream.write(answer)

    def _hang_up(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    async def _exchange(self) -> bool:
        """One request and its reply. True if the client may send another."""
        async with asyncio.timeout(IDLE_SECONDS):
            request = await self._client.receive()
        if not isinstance(request, h11.Request):
            return False
        target, encrypted, path, headers = self._read(request)
        secrets: set[bytes] = set()
        if grants := grants_for(self._grants, target):
            headers, secrets = put_keys(
                grants, target, path, _readable(headers), encrypted=encrypted
            )
            # Only this host's keys: any other server could time the mask to test guesses at them.
            secrets |= {grant.key for grant in grants if grant.brokered and encrypted}
        link = await self._link_to(target, encrypted)
        link.brokered = bool(grants) and encrypted
        if proxy := link.forwarding_proxy:
            path = f"http://{target}".encode() + path
            if proxy.authorization:
                headers.append((b"Proxy-Authorization", proxy.authorization))
                secrets.add(
                    proxy.authorization.rpartition(b" ")[2]
                )  # error pages quote the request
        mask, server = EchoMask(secrets), _Peer(h11.CLIENT, link.stream)
        await server.send(h11.Request(method=request.method, target=path, headers=headers))
        await self._carry_bodies(server, mask)
        if server.http.their_state is h11.SWITCHED_PROTOCOL:
            frames = WebSocketMask(mask).feed if grants else None
            upward = pump(self._client.switched(), server.stream)
            await both_ways(upward, pump(server.switched(), self._client.stream, frames))
            return False
        if set(server.http.states.values()) != {h11.DONE} or server.http.trailing_data[0]:
            self._hang_up()
        return set(self._client.http.states.values()) == {h11.DONE}

    def _read(self, request: h11.Request) -> tuple[Endpoint, bool, bytes, Headers]:
        """Where a request goes. The connection decides that, and the request must agree."""
        fields = dict(request.headers)
        if (
            sum(len(name) + len(value) for name, value in request.headers) + len(request.target)
            > MAX_HEAD
        ):
            raise Failure(431, f"The HTTP head is longer than {MAX_HEAD} bytes.")
        if b"content-length" in fields and b"transfer-encoding" in fields:
            raise Failure(400, "A request cannot have both Content-Length and Transfer-Encoding.")
        scheme, authority, path = split_url(request.target.decode("latin-1"))
        if request.method.upper() == b"CONNECT" or not (
            scheme or path.startswith("/") or path == "*"
        ):
            raise Failure(400, "The request's target is neither a path nor a URL.")
        if self._target:
            target, encrypted = self._target, self._encrypted
            if scheme:
                check_same_host(target, authority, "the request's URL")
        elif scheme in SCHEME_PORTS:
            target, encrypted = (
                requested(authority, SCHEME_PORTS[scheme]),
                scheme in ("https", "wss"),
            )
        else:
            raise Failure(
                400, "This is a proxy: send CONNECT, or a request with a whole http:// URL."
            )
        headers = _without(request.headers.raw_items(), _FOR_THE_PROXY)
        if b"host" in fields:
            check_same_host(target, fields[b"host"].decode("latin-1"), "the Host header")
        else:
            headers.insert(0, (b"Host", str(target).encode()))
        return (
            target,
            encrypted,
            (path if path[:1] in ("/", "*") else f"/{path}").encode("latin-1"),
            headers,
        )

    async def _link_to(self, target: Endpoint, encrypted: bool) -> Link:
        link = self._link
        if link and (
            link.target != target
            or not link.raw.quiet
            or (not self._target and link.encrypted != encrypted)
        ):
            self._hang_up()
        link = self._link = self._link or await self._dialler.dial(target, plain_http=not encrypted)
        if encrypted and not link.encrypted:
            await self._dialler.encrypt(link)
        return link

    async def _carry_bodies(self, server: _Peer, mask: EchoMask) -> None:
        """Both at once: a server may answer before it has the whole request."""
        upload, download = (
            asyncio.create_task(self._upload(server)),
            asyncio.create_task(self._download(server, mask)),
        )
        try:
            await asyncio.wait((upload, download), return_when=asyncio.FIRST_COMPLETED)
            if upload.done():
                upload.result()
            await download
        finally:
            await stop(upload, download)

    async def _upload(self, server: _Peer) -> None:
        with contextlib.suppress(ConnectionError):  # its reply says why it stopped listening
            while isinstance(event := await self._client.receive(), h11.Data):
                await server.send(event)
            await server.send(h11.EndOfMessage())  # without trailers, which could carry another key
        if (
            self._encrypted
        ):  # TLS clients do not half-close, so an end here means that nobody awaits the reply
            if not (data := await self._client.stream.read()):
                raise ConnectionResetError
            self._client.http.receive_data(data)

    async def _download(self, server: _Peer, mask: EchoMask) -> None:
        def masked(headers: Headers) -> Headers:
            return [(mask.whole(name), mask.whole(value)) for name, value in headers]

        while server.http.their_state is h11.SEND_RESPONSE:
            head = await server.receive()
            if isinstance(head, h11.Response) or self._client.http.their_http_version != b"1.0":
                headers, reason = masked(head.headers.raw_items()), mask.whole(head.reason)
                await self._client.send(
                    type(head)(status_code=head.status_code, headers=headers, reason=reason)
                )
        if server.http.their_state is not h11.SWITCHED_PROTOCOL:
            while isinstance(event := await server.receive(), h11.Data):
                await self._send_data(mask.feed(event.data))
            await self._send_data(mask.flush())
            trailers = (
                event.headers.raw_items() if self._client.http.their_http_version != b"1.0" else []
            )
            await self._client.send(h11.EndOfMessage(headers=masked(trailers)))

    async def _send_data(self, pieces: list[bytes]) -> None:
        for piece in pieces:
            await self._client.send(h11.Data(piece))


def _readable(headers: Headers) -> Headers:
    """Asks for a reply that we can search, and for no upgrade that would hide later requests."""
    kept = [
        (name, value)
        for name, value in headers
        if name.lower() != b"upgrade" or value.lower() == b"websocket"
    ]
    return [*_without(kept, _COMPRESSION), (b"Accept-Encoding", b"identity")]
