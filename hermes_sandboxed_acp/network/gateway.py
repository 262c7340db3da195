"""Serves every connection that comes out of one sandbox."""

import asyncio
import contextlib
import os
import ssl
from collections.abc import AsyncIterator, Mapping, Sequence
from http import HTTPStatus
from typing import Any

from ..channel.wire import Duplex
from ..config.network import Credential, Network
from ..policy.network.client_hello import MAX_FIRST_LINE, ClientHello, protocol_of
from ..policy.network.credentials import grants_for
from ..policy.network.hosts import (
    HTTPS_PORT,
    SCHEME_PORTS,
    Endpoint,
    HostPolicy,
    Refused,
    requested,
    split_url,
)
from ..report.reporter import Reporter
from .broker import read_grants
from .dialler import Dialler, Link
from .streams import Failure, Replayed, both_ways, pump, read_head, stop
from .tls import TlsStream
from .trust_store import TRUST_ENV, HostTrust, certificates_in, read_ca_bundle, trust_files

HANDSHAKE_SECONDS = 30.0

_MAX_NOTED_LOOKUPS = 1000
_MAX_TOLD_FAILURES = 20
_DRAIN_SECONDS = 2


class Gateway:
    def __init__(
        self,
        network: Network,
        credentials: Sequence[Credential],
        environ: Mapping[str, str],
        reporter: Reporter,
    ) -> None:
        self._reporter = reporter
        self._policy = HostPolicy(network.allow, network.deny, network.hosts)
        self._grants = read_grants(credentials, environ, self._policy)
        roots = read_ca_bundle(network.ca_bundle) if network.ca_bundle else []
        self._dialler = Dialler(self._policy, HostTrust(roots), environ, reporter)
        self._serving: set[asyncio.Task[Any]] = set()
        self._looked_up: set[str] = set()
        self._failures: set[str] = set()
        for grant in self._grants:
            reporter.redactor.add(os.fsdecode(grant.key))
        if any(grant.brokered for grant in self._grants):
            from .certificate_authority import Authority

            self._authority = Authority()
            roots = [*roots, *certificates_in(self._authority.certificate.encode())]
        self.home_files = trust_files(roots) if roots else {}
        self.env = (TRUST_ENV if roots else {}) | {
            grant.variable: os.fsdecode(grant.inside) for grant in self._grants
        }
        self.direct_routes = list(dict.fromkeys((host, port) for host, port in self._policy.allow))

    async def serve_proxy(self, stream: Duplex) -> None:
        """A client that was told to use us as its HTTP proxy."""
        async with self._connection(stream):
            try:
                async with asyncio.timeout(HANDSHAKE_SECONDS):
                    head, rest = await read_head(stream)
                method, _, line = head.partition(b"\n")[0].decode(errors="replace").partition(" ")
                target = line.rpartition(" ")[0]
                if method != "CONNECT":
                    scheme, authority, _ = split_url(target)
                    if (
                        scheme in SCHEME_PORTS
                    ):  # so that a bad name gets the same answer as under CONNECT
                        self._policy.check(requested(authority, SCHEME_PORTS[scheme]))
                    return await self._relay(Replayed(head + rest, stream))
                link = await self._dialler.dial(requested(target))
            except (Refused, Failure) as problem:
                await stream.write(self._explain(problem))
                return await _let_it_read(stream)
            with contextlib.closing(link):
                await stream.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                await self._tunnel(Replayed(rest, stream), link)

    async def serve_direct(self, stream: Duplex, host: str, port: int) -> None:
        """A client that thinks it has connected to `host` itself."""
        async with self._connection(stream):
            authority = f"[{host}]:{port}" if ":" in host and "[" not in host else f"{host}:{port}"
            with contextlib.closing(await self._dialler.dial(requested(authority))) as link:
                await self._tunnel(stream, link)

    def note_lookup(self, name: str) -> None:
        """The container asked for a name that has no route. Which port it wanted is not known."""
        if name not in self._looked_up and len(self._looked_up) < _MAX_NOTED_LOOKUPS:
            self._looked_up.add(name)
            try:
                self._policy.check(requested(name, HTTPS_PORT))
            except Refused as refusal:
                self._reporter.deny(refusal.denial)

    async def close(self) -> None:
        await stop(*self._serving)
        self._dialler.close()

    @contextlib.asynccontextmanager
    async def _connection(self, stream: Duplex) -> AsyncIterator[None]:
        task = asyncio.current_task()
        assert task
        self._serving.add(task)
        try:
            yield
        except (Refused, Failure) as problem:
            self._explain(problem)
        except OSError:
            pass  # one side hung up, or was silent for too long
        finally:
            self._serving.discard(task)
            stream.close()

    def _explain(self, problem: Refused | Failure) -> bytes:
        """Records the problem, and returns it as an HTTP reply."""
        if isinstance(problem, Refused):
            denial, status = problem.denial, HTTPStatus.FORBIDDEN
            self._reporter.deny(denial)
            text = f"acp-sandbox refused {denial.target}: {denial.rule}. {denial.remedy}".strip()
        else:
            status, text = HTTPStatus(problem.status), f"acp-sandbox: {problem}"
            if status is HTTPStatus.BAD_GATEWAY:
                self._tell(str(problem))
        body = f"{text}\n".encode()
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        return f"{head}Content-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body

    def _tell(self, failure: str) -> None:
        """Agents retry such failures in silence, so the user hears of them from us."""
        if len(self._failures) < _MAX_TOLD_FAILURES:
            self._failures.add(failure)
            self._reporter.tell(failure)

    async def _tunnel(self, client: Duplex, link: Link) -> None:
        """Carries bytes both ways, once the first ones show that they are meant for the allowed host."""
        target, sent_before = link.target, link.raw.sent
        # On other ports the server may speak first, so it is heard while we wait for the client.
        early = (
            [] if target.port == HTTPS_PORT else [asyncio.create_task(pump(link.stream, client))]
        )
        try:
            protocol, start, passed = (
                await self._identify(client, link) if early else ("tls", b"", 0)
            )
            if protocol == "tls":
                start = await self._greeting(client, target, start)
            brokered = protocol == "tls" and bool(grants_for(self._grants, target))
            if protocol != "http" and not brokered:
                downward = _result(early[0]) if early else pump(link.stream, client)
                return await both_ways(
                    pump(Replayed(start[passed:], client), link.stream), downward
                )
        finally:
            await stop(*early)
        unused_link = link if link.raw.sent == sent_before else None
        if not unused_link:
            link.close()
        if brokered:
            await self._broker(Replayed(start, client), target, unused_link)
        else:
            await self._relay(Replayed(start, client), target=target, unused_link=unused_link)

    async def _identify(self, client: Duplex, link: Link) -> tuple[str, bytes, int]:
        """The protocol, the bytes that showed it, and how many of those the server already has.

        Bytes that could still become anything are passed on: they name no host, and their sender may await a reply.
        """
        start = b""
        while data := await client.read():
            if protocol := protocol_of(start + data):
                return protocol, start + data, len(start)
            if len(start := start + data) > MAX_FIRST_LINE:
                raise Refused(
                    link.target,
                    f"the first line is longer than {MAX_FIRST_LINE} bytes and may be HTTP",
                )
            await link.stream.write(data)
        return "other", b"", 0

    async def _greeting(self, client: Duplex, target: Endpoint, data: bytes) -> bytes:
        greeting = ClientHello(target)
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            while not greeting.feed(data):
                if not (data := await client.read()):
                    raise ConnectionResetError
        return bytes(greeting.received)

    async def _broker(self, client: Duplex, target: Endpoint, unused_link: Link | None) -> None:
        decrypted = TlsStream(client, self._authority.server_context(target.host))
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                await decrypted.handshake()
        except ssl.SSLError:
            raise Failure(
                502,
                f"A client in the sandbox rejected the credential broker's certificate for {target}. "
                "Make it trust the file in $SSL_CERT_FILE, or give the credential `mode: direct`.",
            ) from None
        await self._relay(decrypted, target=target, encrypted=True, unused_link=unused_link)

    async def _relay(self, client: Duplex, **route: Any) -> None:
        from .http_relay import HttpRelay

        await HttpRelay(client, self._dialler, self._grants, self._explain, **route).run()
        if isinstance(client, TlsStream):
            await client.say_goodbye()
        await _let_it_read(client)


async def _result(task: asyncio.Task[None]) -> None:
    await task


async def _let_it_read(client: Duplex) -> None:
    """Closing on a client that is still sending would reset the connection, and lose it our answer."""
    client.write_eof()
    async with asyncio.timeout(_DRAIN_SECONDS):
        while await client.read():
            pass
