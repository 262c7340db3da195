"""The one place where a connection leaves the host for a sandbox: check, look up, check again, dial."""

import asyncio
import itertools
import os
import socket
import ssl
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from ..channel.wire import Duplex
from ..policy.network.hosts import Endpoint, HostPolicy, normalise_address
from ..report.reporter import Reporter
from .streams import Failure, SocketStream
from .tls import TlsStream
from .trust_store import HostTrust
from .upstream_proxy import CompanyProxies, Proxy

DIAL_SECONDS = 30.0

_SECONDS_BEFORE_NEXT_ADDRESS = 3
_LOOKUP_SECONDS_BEHIND_PROXY = 2
_LOOKUP_THREADS = 4


class Link:
    """One connection to an allowed target. Closing it writes its audit event."""

    def __init__(
        self, target: Endpoint, peer: Endpoint, raw: SocketStream, reporter: Reporter
    ) -> None:
        self.target, self.raw = target, raw
        self.stream: Duplex = raw
        self.forwarding_proxy: Proxy | None = (
            None  # set when plain HTTP requests go to a proxy, not to the target
        )
        self.encrypted = self.brokered = self._closed = False
        self._peer, self._reporter, self._opened = peer, reporter, time.monotonic()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.raw.close()
            self._reporter.event(
                "connection",
                target=str(self.target),
                address=str(self._peer),
                brokered=self.brokered,
                sent=self.raw.sent,
                received=self.raw.received,
                seconds=round(time.monotonic() - self._opened, 3),
            )


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}). For a private CA, set network.ca_bundle"
    if isinstance(error, ssl.SSLError | socket.gaierror):
        return str(error.strerror)
    return os.strerror(error.errno) if error.errno else str(error) or "no answer in time"


class Dialler:
    def __init__(
        self, policy: HostPolicy, trust: HostTrust, environ: Mapping[str, str], reporter: Reporter
    ) -> None:
        self._policy, self._trust, self._reporter = policy, trust, reporter
        self._proxies = CompanyProxies(environ if policy.allow else {})
        # Its own threads, so that slow names cannot hold up the rest of the program.
        self._resolver = ThreadPoolExecutor(_LOOKUP_THREADS, "acp-sandbox-lookup")
        self._slow_names: deque[str] = deque(maxlen=64)

    async def dial(self, target: Endpoint, *, plain_http: bool = False) -> Link:
        """Raises Refused or Failure."""
        self._policy.check(target)
        fixed = self._policy.usable(target, self._policy.fixed_addresses(target.host))
        proxy = self._proxies.choose(target, fixed, plain_http=plain_http)
        try:
            async with asyncio.timeout(DIAL_SECONDS):
                if proxy:
                    return await self._dial_through(proxy, target, fixed, plain_http)
                addresses = fixed or self._policy.usable(target, await self._look_up(target.host))
                return await self._connect(target, addresses, target.port)
        except OSError as error:
            way = f" through the host's proxy {proxy.endpoint}" if proxy else ""
            raise Failure(502, f"Cannot reach {target}{way}: {_cause(error)}.") from None

    async def encrypt(self, link: Link) -> None:
        """Start TLS to the target, and verify it."""
        try:
            async with asyncio.timeout(DIAL_SECONDS):
                link.stream, link.encrypted = (
                    await self._verified(link.stream, link.target.host),
                    True,
                )
        except OSError as error:
            raise Failure(502, f"Cannot reach {link.target}: {_cause(error)}.") from None

    def close(self) -> None:
        self._resolver.shutdown(wait=False, cancel_futures=True)

    async def _verified(self, stream: Duplex, host: str) -> TlsStream:
        encrypted = TlsStream(stream, await asyncio.to_thread(lambda: self._trust.context), host)
        await encrypted.handshake()
        return encrypted

    async def _look_up(self, name: str) -> list[str]:
        """With the address families in turn, so that a dead one costs one attempt."""
        loop = asyncio.get_running_loop()
        found = await loop.run_in_executor(
            self._resolver, socket.getaddrinfo, name, None, 0, socket.SOCK_STREAM
        )
        families: dict[int, list[str]] = {}
        for family, *_, address in found:
            families.setdefault(family, []).append(
                normalise_address(str(address[0]).partition("%")[0])
            )
        return [
            address
            for row in itertools.zip_longest(*families.values())
            for address in row
            if address
        ]

    async def _connect(self, target: Endpoint, addresses: list[str], port: int) -> Link:
        for address in addresses[:-1]:
            try:
                async with asyncio.timeout(_SECONDS_BEFORE_NEXT_ADDRESS):
                    return await self._connect(target, [address], port)
            except OSError:
                continue
        transport, raw = await asyncio.get_running_loop().create_connection(
            SocketStream, addresses[-1], port
        )
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return Link(target, Endpoint(addresses[-1], port), raw, self._reporter)

    async def _dial_through(
        self, proxy: Proxy, target: Endpoint, fixed: list[str], plain_http: bool
    ) -> Link:
        if not fixed:
            await self._check_name_if_it_resolves(target)
        host, port = proxy.endpoint
        link = await self._connect(
            target, self._policy.fixed_addresses(host) or await self._look_up(host), port
        )
        try:
            if proxy.encrypted:
                link.stream = await self._verified(link.stream, host)
            if plain_http and not fixed:  # many proxies tunnel only to port 443
                link.forwarding_proxy = proxy
            else:
                link.stream = await proxy.tunnel(
                    link.stream, target._replace(host=fixed[0]) if fixed else target
                )
        except BaseException:
            link.close()
            raise
        return link

    async def _check_name_if_it_resolves(self, target: Endpoint) -> None:
        """Behind a proxy there is often no DNS for outside names, and the proxy does the lookup that counts."""
        try:
            if target.host not in self._slow_names:
                async with asyncio.timeout(_LOOKUP_SECONDS_BEHIND_PROXY):
                    addresses = await self._look_up(target.host)
                for address in addresses:  # the proxy may pick any of them
                    self._policy.usable(target, [address])
        except TimeoutError:
            self._slow_names.append(target.host)
        except socket.gaierror:
            pass
