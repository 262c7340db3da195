"""Carries HTTP/1.1 one request at a time, so that the policy decides each of them.

This serves plain HTTP, and the decrypted connections to brokered and narrowed hosts. Every
message is parsed by h11 and written anew, so the server cannot find a second request where we saw
only one. Bodies are streamed, except a model request, which is read whole to be filtered.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Coroutine, Sequence
from dataclasses import replace

import h11

from ..channel.wire import Duplex
from ..policy.network.credentials import add_signature, grants_for, insert_keys
from ..policy.network.decision import Allow, Attempt
from ..policy.network.hosts import SCHEME_PORTS, Endpoint, split_url
from ..policy.network.request import Headers, Request
from ..policy.network.request_body import MAX_BODY
from ..policy.secrets.response_masking import ResponseMask, WebSocketMask
from .dialler import Link
from .http1 import MAX_HEAD, HttpPeer, head_too_long, invalid_request
from .services import Services
from .streams import Failure, both_ways, pump, stop
from .tls import TlsStream
from .token_exchange import TokenExchange

IDLE_SECONDS = 300.0
NOT_A_PROXY_REQUEST = "This is a proxy: send CONNECT, or a request with a whole http:// URL."

_FOR_THE_PROXY = (b"proxy-authorization", b"proxy-connection")
# These ask for a compressed response, in which a key could not be found and masked.
_COMPRESSION = (b"accept-encoding", b"te", b"sec-websocket-extensions")
# These describe a body. Once we have read one whole, we describe it ourselves.
_ABOUT_THE_BODY = (b"content-length", b"transfer-encoding", b"content-type", b"expect")
_BODY_PIECE = 256 << 10


class HttpRelay:
    """Relays all the requests of one client connection.

    With a `target`, the client believes that it is talking to that server, and `unused_link` may
    be a connection to it on which nothing was sent yet. Without one, it is talking to a proxy.
    """

    def __init__(
        self,
        client: Duplex,
        services: Services,
        target: Endpoint | None,
        unused_link: Link | None,
    ) -> None:
        self._client = HttpPeer(h11.SERVER, client)
        self._client_uses_tls = isinstance(client, TlsStream)
        self._checkpoint, self._dialler = services.checkpoint, services.dialler
        self._grants, self._tokens = services.grants, services.tokens
        self._target, self._link = target, unused_link
        # The link on which the last exchange ended, until the server answers on it again.
        self._kept_link: Link | None = None
        # The checked body of the current request, if it is a model request, and its place among
        # the checkpoint's `body_slots`. Both are given up as soon as the server has the body.
        self._held_body: deque[bytes] | None = None
        self._body_slot = contextlib.AsyncExitStack()

    @property
    def response_started(self) -> bool:
        """Whether part of a response has gone to the client, so that no error page can follow."""
        return self._client.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE)

    async def run(self) -> None:
        """Returns when either side is done. Raises Refused or Failure."""
        try:
            while await self._exchange():
                self._client.http.start_next_cycle()
        except h11.ProtocolError as error:
            if self._client.http.their_state is h11.ERROR:
                raise invalid_request(error.error_status_hint) from None
            # A server may close a kept connection just as we send on it. Then we close too, since
            # clients know that race and try again, which they would not after a 502.
            if self._link and self._link is self._kept_link:
                return
            message = "The server closed the connection or did not answer in HTTP/1.1."
            raise Failure(502, message) from None
        finally:
            self._close_link()

    async def _exchange(self) -> bool:
        """Relays one request and its response. Returns whether the client may send another."""
        async with asyncio.timeout(IDLE_SECONDS):
            head = await self._client.receive()
        if not isinstance(head, h11.Request):
            return False
        attempt = self._describe(head)
        allowed = await self._checkpoint.admit(attempt)
        # What goes on is the request that the policy hands back, never a second reading of `head`.
        request = allowed.request
        assert request
        async with self._body_slot:
            self._held_body = None
            if allowed.needs_body:
                request = await self._read_model_request(attempt, request)
            login = TokenExchange.of(self._tokens, self._grants, allowed)
            if login and allowed.token_step == "refresh":
                await self._body_slot.enter_async_context(self._checkpoint.body_slots)
                await self._read_body()
                await login.answer_refresh(self._client, self._dialler)
            else:
                await self._forward(allowed, request, login)
        self._kept_link = self._link
        return _both_done(self._client)

    def _describe(self, head: h11.Request) -> Attempt:
        """Puts a request in the policy's terms. Raises Failure if it is not well formed."""
        size = len(head.target) + sum(len(name) + len(value) for name, value in head.headers)
        if size > MAX_HEAD:
            raise head_too_long()
        # Two servers in a row may each believe a different one, which is request smuggling.
        if {b"content-length", b"transfer-encoding"} <= {name for name, _ in head.headers}:
            raise Failure(400, "A request cannot have both Content-Length and Transfer-Encoding.")
        scheme, authority, path = split_url(head.target.decode("latin-1"))
        is_path = path.startswith("/") or path == "*"
        if head.method.upper() == b"CONNECT" or not (scheme or is_path):
            raise Failure(400, "The request's target is neither a path nor a URL.")

        # In a tunnel the connection decides where a request goes, and the request must agree.
        if self._target:
            attempt, encrypted = Attempt(str(self._target)), self._client_uses_tls
        elif scheme in SCHEME_PORTS:
            attempt = Attempt(authority, SCHEME_PORTS[scheme])
            encrypted = scheme in ("https", "wss")
        else:
            raise Failure(400, NOT_A_PROXY_REQUEST)
        request = Request(
            method=head.method,
            path=(path if is_path else f"/{path}").encode("latin-1"),
            headers=_without(head.headers.raw_items(), _FOR_THE_PROXY),
            encrypted=encrypted,
            url_authority=authority if scheme else None,
        )
        return replace(attempt, request=request)

    async def _read_model_request(self, attempt: Attempt, request: Request) -> Request:
        """Reads the body, has it decided, and holds what may be sent. Returns the head for that."""
        await self._body_slot.enter_async_context(self._checkpoint.body_slots)
        body = await self._read_body()
        allowed = await self._checkpoint.admit(replace(attempt, body=body))
        headers = _without(request.headers, _ABOUT_THE_BODY)
        if allowed.filtered_body is not None:
            body, headers = allowed.filtered_body, _without(headers, [b"content-encoding"])
        # The body was checked as JSON. Under another type, a server could read it as a form.
        headers += [(b"Content-Type", b"application/json"), (b"Content-Length", b"%d" % len(body))]
        starts = range(0, len(body), _BODY_PIECE)
        self._held_body = deque(body[start : start + _BODY_PIECE] for start in starts)
        return replace(request, headers=headers)

    async def _read_body(self) -> bytes:
        """Stops once it has more than MAX_BODY, which the policy then refuses."""
        if self._client.http.they_are_waiting_for_100_continue:
            await self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        async with asyncio.timeout(IDLE_SECONDS):
            while len(body) <= MAX_BODY:
                event = await self._client.receive()
                if not isinstance(event, h11.Data):
                    break
                body += event.data
        return bytes(body)

    async def _forward(self, allowed: Allow, request: Request, login: TokenExchange | None) -> None:
        """Sends an allowed request with the real key in it, and relays the response without it."""
        target, path, headers = allowed.target, request.path, list(request.headers)
        if not request.header_values("host"):  # HTTP/1.0 does not demand one.
            headers.insert(0, (b"Host", str(target).encode()))
        secrets: set[bytes] = set()
        if grants := login.grants if login else grants_for(self._grants, target):
            headers = [*_without(headers, _COMPRESSION), (b"Accept-Encoding", b"identity")]
            headers, secrets = add_signature(grants, target, replace(request, headers=headers))
            if request.encrypted:
                headers, keys = insert_keys(grants, headers)
                secrets |= keys

        link = await self._link_to(allowed, request.encrypted)
        link.brokered = bool(grants) and request.encrypted
        if proxy := link.forwarding_proxy:
            path = f"http://{target}".encode() + path
            if proxy.authorization:
                headers.append((b"Proxy-Authorization", proxy.authorization))
                # A proxy's error page may quote the request, with the user's password in it.
                secrets.add(proxy.authorization.rpartition(b" ")[2])

        server = HttpPeer(h11.CLIENT, link.stream)
        mask = login.mask(secrets) if login else ResponseMask(secrets)
        await server.send(h11.Request(method=request.method, target=path, headers=headers))
        if login and allowed.token_step == "issue":
            await self._carry_bodies(server, login.relay_tokens(server, self._client, mask))
        else:
            await self._carry_bodies(server, self._download(server, mask, login))
        if server.http.their_state is h11.SWITCHED_PROTOCOL:
            mask_frames = WebSocketMask(mask).feed if grants else None
            await both_ways(
                pump(self._client.after_switch(), server.stream),
                pump(server.after_switch(), self._client.stream, mask_frames),
            )
        elif not _both_done(server) or server.http.trailing_data[0]:
            self._close_link()

    async def _link_to(self, allowed: Allow, encrypted: bool) -> Link:
        """The connection of the last request if it can serve this one, or else a new one."""
        if link := self._link:
            # A tunnel's link starts without TLS and gets it below. A proxy's client may ask for
            # http:// and https:// on one port, and those must not share a link.
            other_scheme = not self._target and link.encrypted != encrypted
            if link.target != allowed.target or other_scheme or not link.socket.idle:
                self._close_link()
        if self._link is None:
            self._link = await self._dialler.dial(allowed, plain_http=not encrypted)
        if encrypted and not self._link.encrypted:
            await self._dialler.start_tls(self._link)
        return self._link

    def _close_link(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    async def _carry_bodies(self, server: HttpPeer, response: Coroutine[None, None, None]) -> None:
        """Both directions run at once, since a server may answer before it has the whole body."""
        upload = asyncio.create_task(self._upload(server))
        download = asyncio.create_task(response)
        try:
            await asyncio.wait((upload, download), return_when=asyncio.FIRST_COMPLETED)
            if upload.done():
                upload.result()
            await download
        finally:
            await stop(upload, download)

    async def _upload(self, server: HttpPeer) -> None:
        # If the server stops listening, its response says why, so that is no error here.
        with contextlib.suppress(ConnectionError):
            if self._held_body is None:
                while isinstance(event := await self._client.receive(), h11.Data):
                    await server.send(event)
            while self._held_body:
                await server.send(h11.Data(self._held_body.popleft()))
            # The client's trailers are dropped, because they could carry another key.
            await server.send(h11.EndOfMessage())
        self._held_body = None
        await self._body_slot.aclose()

        # TLS clients do not half-close. So if the stream ends here, nobody awaits the response,
        # and the server should stop making it.
        if self._client_uses_tls:
            if not (data := await self._client.stream.read()):
                raise ConnectionResetError("the client has gone")
            self._client.http.receive_data(data)

    async def _download(
        self, server: HttpPeer, mask: ResponseMask, login: TokenExchange | None
    ) -> None:
        def masked(headers: Headers) -> Headers:
            return [(mask.whole(name), mask.header(value)) for name, value in headers]

        async def relay(event: h11.Event) -> None:
            client.queue(event)
            # If pieces were joined, their sizes would show which one the mask had held back.
            if mask.has_keys:
                await client.flush()

        client = self._client
        # HTTP/1.0 has neither informational (1xx) responses nor trailers.
        old_client = client.http.their_http_version == b"1.0"
        while server.http.their_state is h11.SEND_RESPONSE:
            head = await server.receive(client)
            self._kept_link = None
            if login and isinstance(head, h11.Response):
                login.note_head(head, mask)
            if isinstance(head, h11.Response) or not old_client:
                headers, reason = masked(head.headers.raw_items()), mask.header(head.reason)
                await relay(
                    type(head)(status_code=head.status_code, headers=headers, reason=reason)
                )
        if server.http.their_state is h11.SWITCHED_PROTOCOL:
            return await client.flush()
        try:
            while isinstance(event := await server.receive(client), h11.Data):
                for piece in mask.feed(event.data):
                    await relay(h11.Data(piece))
        except h11.RemoteProtocolError:
            await client.flush()  # The client gets all that came before the fault.
            raise
        for piece in mask.flush():
            await relay(h11.Data(piece))
        trailers = [] if old_client else event.headers.raw_items()
        await client.send(h11.EndOfMessage(headers=masked(trailers)))


def _both_done(peer: HttpPeer) -> bool:
    """Whether a request and its response are complete, and the connection can be used again."""
    return set(peer.http.states.values()) == {h11.DONE}


def _without(headers: Headers, names: Sequence[bytes]) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]
