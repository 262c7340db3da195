"""The one place where the host opens a socket for a sandbox.

A name is looked up once, each address is put to the policy, and one of those very addresses is
dialled. A second lookup could give another answer than the one that was checked (DNS rebinding).
"""

import asyncio
import importlib
import itertools
import os
import socket
import ssl
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from ..channel.wire import Duplex
from ..errors import UsageError
from ..policy.network.decision import Allow
from ..policy.network.hosts import Endpoint, normalise_address
from ..report.reporter import Reporter
from .checkpoint import Checkpoint
from .streams import READ_AHEAD, Failure, SocketStream
from .tls import TlsStream
from .trust_store import HostTrust
from .upstream_proxy import UpstreamProxies, UpstreamProxy

DIAL_SECONDS = 30.0

_SECONDS_BEFORE_NEXT_ADDRESS = 3
_LOOKUP_SECONDS_BEHIND_PROXY = 2
_LOOKUP_THREADS = 4
_REMEMBERED_SLOW_NAMES = 64
# A large buffer makes one download fast. Hundreds of them would only fill the host's memory (G5).
_LARGE_BUFFERS = 16
_SMALL_READ_AHEAD = 32 << 10


class Link:
    """One connection from the host to an allowed target. Closing it writes its audit event."""

    def __init__(
        self, allowed: Allow, peer: Endpoint, connected: SocketStream, reporter: Reporter
    ) -> None:
        self.target = allowed.target
        self.socket = connected
        # This is what to read and write: the socket, or a proxy's tunnel or TLS on top of it.
        self.stream: Duplex = connected
        # This is set if the peer is an upstream proxy that takes plain requests with whole URLs.
        self.forwarding_proxy: UpstreamProxy | None = None
        self.encrypted = self.brokered = self.closed = False
        self._rule, self._peer, self._reporter = allowed.rule, peer, reporter
        self._opened = time.monotonic()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.socket.close()
            self._reporter.event(
                "connection",
                target=str(self.target),
                rule=self._rule,
                address=str(self._peer),
                brokered=self.brokered,
                sent=self.socket.sent,
                received=self.socket.received,
                seconds=round(time.monotonic() - self._opened, 3),
            )


class Dialler:
    """Connects to allowed targets, directly or through the host's own proxy."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        trust: HostTrust,
        environ: Mapping[str, str],
        reporter: Reporter,
    ) -> None:
        self._checkpoint, self._trust, self._reporter = checkpoint, trust, reporter
        self._fixed_addresses = checkpoint.policy.fixed_addresses
        self._environ = environ
        # With nothing allowed no proxy is used yet, so an unusable one need not stop the launch.
        may_dial = checkpoint.policy.reachable or checkpoint.policy.asks
        self._proxies = UpstreamProxies(environ) if may_dial else None
        # Lookups have their own threads, so that slow names cannot hold up the rest of the program.
        self._resolver = ThreadPoolExecutor(_LOOKUP_THREADS, "acp-sandbox-lookup")
        self._slow_names: deque[str] = deque(maxlen=_REMEMBERED_SLOW_NAMES)
        self._large_buffered: list[Link] = []
        self._context: Future[ssl.SSLContext] | None = None
        if checkpoint.policy.has_rules:
            self._loading_context()  # It is then ready by the time that the container has started.

    async def dial(self, allowed: Allow, *, plain_http: bool = False) -> Link:
        """Takes the policy's `Allow`, so no caller can skip it. Raises Refused or Failure."""
        target = allowed.target
        fixed = self._checkpoint.admit_addresses(target, self._fixed_addresses(target.host))
        try:
            self._proxies = self._proxies or UpstreamProxies(self._environ)
        except UsageError as error:
            raise Failure(502, f"Cannot reach {target}. {error}") from None
        proxy = self._proxies.choose(target, fixed, plain_http=plain_http)
        try:
            async with asyncio.timeout(DIAL_SECONDS):
                if proxy:
                    return await self._dial_through(proxy, allowed, fixed, plain_http)
                if fixed:
                    return await self._connect(allowed, fixed, target.port)
                found = await self._look_up(target.host)
                usable = self._checkpoint.admit_addresses(target, found)
                return await self._connect(allowed, usable, target.port)
        except OSError as error:
            way = f" through the host's proxy {proxy.endpoint}" if proxy else ""
            raise Failure(502, f"Cannot reach {target}{way}: {_cause(error)}.") from None

    async def start_tls(self, link: Link) -> None:
        """Starts TLS to the link's target, and verifies its certificate. Raises Failure."""
        try:
            async with asyncio.timeout(DIAL_SECONDS):
                link.stream = await self._verified_tls(link.stream, link.target.host)
        except OSError as error:
            raise Failure(502, f"Cannot reach {link.target}: {_cause(error)}.") from None
        link.encrypted = True

    def load_early(self) -> None:
        self._loading_context()
        self._resolver.submit(importlib.import_module, ".connection", __package__)

    def close(self) -> None:
        self._resolver.shutdown(wait=False, cancel_futures=True)

    async def _verified_tls(self, stream: Duplex, host: str) -> TlsStream:
        loading = self._loading_context()
        if not loading.done():
            await asyncio.shield(asyncio.wrap_future(loading))
        encrypted = TlsStream(stream, loading.result(), host)
        await encrypted.handshake()
        return encrypted

    def _loading_context(self) -> Future[ssl.SSLContext]:
        """Loading the roots is too slow for the event loop. All connections share one load."""
        if self._context is None:
            self._context = self._resolver.submit(lambda: self._trust.context)
        return self._context

    async def _look_up(self, name: str) -> list[str]:
        """A name's addresses, IPv4 and IPv6 in turn, so that a dead family costs one attempt."""
        loop = asyncio.get_running_loop()
        found = await loop.run_in_executor(
            self._resolver, socket.getaddrinfo, name, None, 0, socket.SOCK_STREAM
        )
        by_family: dict[int, list[str]] = {}
        for family, *_, socket_address in found:
            without_zone = str(socket_address[0]).partition("%")[0]
            by_family.setdefault(family, []).append(normalise_address(without_zone))
        in_turn = itertools.chain.from_iterable(itertools.zip_longest(*by_family.values()))
        return [address for address in in_turn if address]

    async def _connect(self, allowed: Allow, addresses: list[str], port: int) -> Link:
        """Tries each address briefly, and the last for as long as the caller permits."""
        for address in addresses[:-1]:
            try:
                async with asyncio.timeout(_SECONDS_BEFORE_NEXT_ADDRESS):
                    return await self._connect(allowed, [address], port)
            except OSError:
                continue
        loop = asyncio.get_running_loop()
        transport, connected = await loop.create_connection(
            lambda: SocketStream(_SMALL_READ_AHEAD), addresses[-1], port
        )
        # A model may think in silence for minutes, so only keep-alive shows that a peer is gone.
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        link = Link(allowed, Endpoint(addresses[-1], port), connected, self._reporter)
        self._large_buffered = [other for other in self._large_buffered if not other.closed]
        if len(self._large_buffered) < _LARGE_BUFFERS:
            self._large_buffered.append(link)
            connected.read_ahead = READ_AHEAD
        return link

    async def _dial_through(
        self, proxy: UpstreamProxy, allowed: Allow, fixed: list[str], plain_http: bool
    ) -> Link:
        target = allowed.target
        if not fixed:
            await self._check_name_if_it_resolves(target)
        # The proxy is the user's own choice, so its address may be a private one.
        host, port = proxy.endpoint
        addresses = self._fixed_addresses(host) or await self._look_up(host)
        link = await self._connect(allowed, addresses, port)
        try:
            if proxy.encrypted:
                link.stream = await self._verified_tls(link.stream, host)
            if plain_http and not fixed:
                link.forwarding_proxy = proxy  # Many proxies open tunnels only to port 443.
            else:
                destination = target._replace(host=fixed[0]) if fixed else target
                link.stream = await proxy.tunnel(link.stream, destination)
        except BaseException:
            link.close()
            raise
        return link

    async def _check_name_if_it_resolves(self, target: Endpoint) -> None:
        """Refuses a name that we can see to be private, and leaves any other to the proxy.

        Behind a proxy there is often no DNS for outside names, so a failed lookup means nothing.
        """
        if target.host in self._slow_names:
            return
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS_BEHIND_PROXY):
                addresses = await self._look_up(target.host)
        except TimeoutError:
            return self._slow_names.append(target.host)
        except socket.gaierror:
            return
        # The proxy may pick any of the addresses, so each one must pass.
        for address in addresses:
            self._checkpoint.admit_addresses(target, [address])


def _cause(error: OSError) -> str:
    """Why a connection failed, in words for the user."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.verify_message}). "
            "For a private CA, set network.ca_bundle"
        )
    if isinstance(error, ssl.SSLError | socket.gaierror):
        return str(error.strerror)  # Their numbers are not the system's.
    return os.strerror(error.errno) if error.errno else str(error) or "no answer in time"
