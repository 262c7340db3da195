"""The life of one connection out of the container: accept, decide, dial, relay.

How it is relayed depends on what the client sends first:

    TLS, to a host without a brokered key    the ClientHello is checked; then bytes are copied
    TLS, to a brokered host                  we end TLS, and `HttpRelay` checks every request
    HTTP                                     `HttpRelay` checks every request
    anything else, on a port but 443         bytes are copied

To a host that `network.rules` narrows no byte is copied. We end TLS, `HttpRelay` checks every
request, and any other protocol is refused.

Any step may raise `Refused` or `Failure`. Both end in `Connection.serve`, and nowhere else.
"""

import asyncio
import contextlib
import ssl
from http import HTTPStatus

from ..channel.wire import Duplex
from ..policy.network.client_hello import MAX_FIRST_LINE, ClientHelloReader, Protocol, protocol_of
from ..policy.network.credentials import grants_for
from ..policy.network.decision import ONLY_HTTP2, Attempt
from ..policy.network.hosts import HTTPS_PORT, SCHEME_PORTS, Endpoint, split_url
from .checkpoint import Refused
from .dialler import Link
from .http1 import error_response, parse_request_line, read_head
from .http2_refusal import PREFACE, refuse_in_http2
from .http_relay import IDLE_SECONDS, NOT_A_PROXY_REQUEST, HttpRelay
from .services import Services
from .streams import Failure, PrefixedStream, both_ways, pump, stop
from .tls import TlsStream

HANDSHAKE_SECONDS = 30.0

_DRAIN_SECONDS = 2


class Connection:
    """One TCP connection from inside. `authority` is its HOST:PORT, unless it came to the proxy."""

    def __init__(self, stream: Duplex, services: Services, authority: str | None = None) -> None:
        self._stream, self._services, self._authority = stream, services, authority
        # The client as the next step must read it. This replays the bytes that an earlier step
        # looked at, and for a brokered host it decrypts.
        self._client = stream
        # Whether the client now expects an HTTP response, so that an error can be sent as one.
        self._speaks_http = authority is None
        self._speaks_http2 = False
        self._http_relay: HttpRelay | None = None

    async def serve(self) -> None:
        # An OSError means that one side hung up or stayed silent, and then nobody is left to tell.
        with contextlib.closing(self._stream), contextlib.suppress(OSError):
            try:
                await self._accept_decide_dial_relay()
            except Refused as refusal:
                await self._answer(HTTPStatus.FORBIDDEN, f"acp-sandbox refused {refusal}")
            except Failure as failure:
                # Agents retry an unreachable host in silence, so the user hears of it from us.
                if failure.status == HTTPStatus.BAD_GATEWAY:
                    self._services.reporter.tell(str(failure), topic="failed connections")
                await self._answer(HTTPStatus(failure.status), f"acp-sandbox: {failure}")
            if self._speaks_http or self._speaks_http2:
                await self._close_gently()

    async def turn_away(self, limit: int) -> None:
        """Refuses at once. A wait could be endless, as the others may be kept alive and idle."""
        refusal = self._services.checkpoint.note_excess(limit)
        with contextlib.closing(self._stream), contextlib.suppress(OSError):
            await self._answer(HTTPStatus.SERVICE_UNAVAILABLE, f"acp-sandbox refused {refusal}")
            if self._speaks_http:
                await self._close_gently()

    async def _accept_decide_dial_relay(self) -> None:
        attempt, is_tunnel = await self._accept()
        allowed = await self._services.checkpoint.admit(attempt)
        if not is_tunnel:
            # Each request to a proxy names its own host, so the relay decides and dials for each.
            return await self._relay_http()
        with contextlib.closing(await self._services.dialler.dial(allowed)) as link:
            if self._speaks_http:
                await self._client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                self._speaks_http = False
            await (self._relay_narrowed if allowed.narrowed else self._relay_tunnel)(link)

    async def _accept(self) -> tuple[Attempt, bool]:
        """Where the client wants to go, and whether it wants a tunnel there."""
        if self._authority is not None:
            return Attempt(self._authority), True
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            head, rest = await read_head(self._stream)
        method, target = parse_request_line(head)
        if method == b"CONNECT":
            self._client = PrefixedStream(rest, self._stream)
            return Attempt(target), True
        scheme, authority, _ = split_url(target)
        if scheme not in SCHEME_PORTS:
            raise Failure(400, NOT_A_PROXY_REQUEST)
        self._client = PrefixedStream(head + rest, self._stream)
        return Attempt(authority, SCHEME_PORTS[scheme]), False

    async def _relay_tunnel(self, link: Link) -> None:
        """Carries the connection, once its first bytes show that it is meant for the target."""
        target, sent_before = link.target, link.socket.sent
        protocol: Protocol = "tls"
        start, forwarded = b"", 0
        download = None
        try:
            if target.port != HTTPS_PORT:
                # On other ports the server may speak first, as in SSH or SMTP, so it is heard
                # while we wait for the client.
                download = asyncio.create_task(pump(link.stream, self._client))
                protocol, start, forwarded = await self._detect_protocol(link)
            if protocol == "tls":
                start, attempt = await self._read_client_hello(target, start)
                await self._services.checkpoint.admit(attempt)
            brokered = protocol == "tls" and bool(grants_for(self._services.grants, target))
            if protocol != "http" and not brokered:
                upload = pump(PrefixedStream(start[forwarded:], self._client), link.stream)
                return await both_ways(upload, download or pump(link.stream, self._client))
        finally:
            if download:
                await stop(download)

        # From here on we speak to the server ourselves. If it was already sent the client's first
        # bytes, that needs a new connection.
        unused_link = link if link.socket.sent == sent_before else None
        if not unused_link:
            link.close()
        self._client = PrefixedStream(start, self._client)
        if brokered:
            await self._terminate_tls(target)
        await self._relay_http(target, unused_link)

    async def _relay_narrowed(self, link: Link) -> None:
        """Carries only requests that were decided. Not one byte reaches the server before that."""
        target = link.target
        protocol, start = "tls", b""
        if target.port != HTTPS_PORT:
            protocol, start = await self._hold_first_bytes(target, HANDSHAKE_SECONDS)
        if protocol == "tls":
            decrypted = await self._decrypt_narrowed(target, start)
            protocol, start = await self._hold_first_bytes(target, IDLE_SECONDS)
            decrypted.put_back(start)
        else:
            self._client = PrefixedStream(start, self._client)
        if protocol != "http":
            self._speaks_http2 = start.startswith(PREFACE.partition(b"\r")[0])
            cause = ONLY_HTTP2 if self._speaks_http2 else "the client does not speak HTTP/1"
            await self._services.checkpoint.admit(Attempt(str(target), other_protocol=cause))
        await self._relay_http(target, link)

    async def _decrypt_narrowed(self, target: Endpoint, start: bytes) -> TlsStream:
        """Ends TLS once the ClientHello has passed, or in order to refuse a client in HTTP/2."""
        hello, attempt = await self._read_client_hello(target, start)
        self._client = PrefixedStream(hello, self._client)
        try:
            await self._services.checkpoint.admit(attempt)
        except Refused as refusal:
            if ONLY_HTTP2 in str(refusal):
                await self._terminate_tls(target, "h2")
                self._speaks_http2 = True
            raise
        return await self._terminate_tls(target)

    async def _hold_first_bytes(self, target: Endpoint, seconds: float) -> tuple[Protocol, bytes]:
        """The protocol and the bytes that showed it, of which the server is sent none."""
        start = b""
        try:
            async with asyncio.timeout(seconds):
                while not (protocol := protocol_of(start)):
                    if len(start) > MAX_FIRST_LINE:
                        return "http", start  # h11 reads on, to its own limit.
                    if not (data := await self._client.read()):
                        raise ConnectionResetError("the connection ended before any request")
                    start += data
        except TimeoutError:
            # Inside TLS, silence is a connection that a client has opened for later use.
            if start or not isinstance(self._client, TlsStream):
                cause = "the client waits for the server to speak, which is not HTTP/1"
                await self._services.checkpoint.admit(Attempt(str(target), other_protocol=cause))
            raise
        return protocol, start

    async def _detect_protocol(self, link: Link) -> tuple[Protocol, bytes, int]:
        """The protocol, the bytes that showed it, and how many of those the server already has.

        Bytes that could still become any protocol are passed on. They are not yet a request that a
        server would act on, and their sender may be waiting for a reply.
        """
        start = b""
        while data := await self._client.read():
            forwarded = len(start)
            start += data
            if protocol := protocol_of(start):
                return protocol, start, forwarded
            if len(start) > MAX_FIRST_LINE:
                cause = f"the first line is longer than {MAX_FIRST_LINE} bytes and may be HTTP"
                await self._services.checkpoint.admit(Attempt(str(link.target), unreadable=cause))
            await link.stream.write(data)
        return "other", b"", 0

    async def _read_client_hello(self, target: Endpoint, data: bytes) -> tuple[bytes, Attempt]:
        """Reads on from `data` to the ClientHello's end. Gives all the bytes, and what they ask."""
        reader = ClientHelloReader()
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                while (names := reader.feed(data)) is None:
                    if not (data := await self._client.read()):
                        raise ConnectionResetError("the connection ended within the ClientHello")
            attempt = Attempt(str(target), server_names=names, offered=reader.offered)
        except ValueError as error:
            attempt = Attempt(str(target), unreadable=str(error))
        return bytes(reader.received), attempt

    async def _terminate_tls(self, target: Endpoint, protocol: str = "http/1.1") -> TlsStream:
        """Answers the ClientHello ourselves, with a certificate from this sandbox's own CA."""
        assert self._services.authority
        context = self._services.authority.server_context(target.host, protocol)
        decrypted = TlsStream(self._client, context)
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                await decrypted.handshake()
        except ssl.SSLError:
            whose, way_out = "the sandbox's", "take that host out of network.rules"
            if grants_for(self._services.grants, target):
                whose, way_out = "the credential broker's", "give the credential `mode: direct`"
            raise Failure(
                502,
                f"A client in the sandbox rejected {whose} certificate for {target}. "
                f"Make it trust the file in $SSL_CERT_FILE, or {way_out}.",
            ) from None
        self._client = decrypted
        return decrypted

    async def _relay_http(self, target: Endpoint | None = None, link: Link | None = None) -> None:
        self._speaks_http = True
        self._http_relay = HttpRelay(self._client, self._services, target, link)
        await self._http_relay.run()

    async def _answer(self, status: HTTPStatus, text: str) -> None:
        """Tells the client why, unless our text would land in a tunnel or in another response."""
        if self._speaks_http2:
            await refuse_in_http2(self._client, text)
        elif self._speaks_http and not (self._http_relay and self._http_relay.response_started):
            await self._client.write(error_response(status, text))

    async def _close_gently(self) -> None:
        """Closing on a client that is still sending resets the connection, and loses our answer."""
        if isinstance(self._client, TlsStream):
            await self._client.send_close_notify()
        self._client.write_eof()
        async with asyncio.timeout(_DRAIN_SECONDS):
            while await self._client.read():
                pass
