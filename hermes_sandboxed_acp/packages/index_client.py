"""Fetches a sample from an index, on the host and by the way that a sandbox's requests will take.

So `network.deny`, pins, `ca_bundle` and the host's proxy apply, and a mistake in them shows now.
"""

import asyncio
import contextlib
import socket
from collections.abc import Mapping
from ipaddress import ip_address, ip_network
from typing import Any, NamedTuple
from urllib.parse import quote, urldefrag

import h11

from ..config.network import Network
from ..network.checkpoint import Checkpoint, Refused
from ..network.dialler import Dialler, Link
from ..network.http1 import HttpPeer
from ..network.index_tokens import read_token
from ..network.streams import Failure
from ..network.trust_store import HostTrust, read_ca_bundle
from ..policy.network.addresses import is_special
from ..policy.network.decision import Attempt, EgressPolicy
from ..policy.network.hosts import is_address, normalise_address
from ..policy.network.index_urls import endpoint_of, origin_of, path_of
from ..policy.secrets.redaction import Redactor
from ..report.reporter import Reporter
from .grant import Index

_SECONDS, _LOOKUP_SECONDS = 20, 3
_MAX_PAGE = 4 << 20
# A company's mirror may be in these. The other special ranges hold the clouds' metadata services.
_PRIVATE = (
    *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8"),
    *("fc00::/7", "::1/128"),
)


class Unreachable(Exception):
    """Its text is a whole sentence for the user."""


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    text: str


class _Unlogged(Reporter):
    """No run takes place, so there is no audit log."""

    def event(self, event: str, /, **fields: Any) -> None:
        pass


class IndexClient:
    def __init__(
        self, network: Network, pinned: Mapping[str, str], environ: Mapping[str, str]
    ) -> None:
        self._deny, self._pinned, self._environ = network.deny, pinned, environ
        self._trust = HostTrust(read_ca_bundle(network.ca_bundle) if network.ca_bundle else [])
        # The private address of each name that the user chose, as it was found just now.
        self.pins: dict[str, str] = {}

    async def private_address(self, url: str) -> str | None:
        """The private or special address of the URL's host, unless the config has pinned it."""
        host = endpoint_of(url).host
        if host in self._pinned:
            return None
        addresses = [host] if is_address(host) else await self._look_up(host)
        return next(filter(is_special, addresses), None)

    async def accept(self, url: str) -> str | None:
        """For a host that the user chose: returns its private address, which may then be dialled.

        Raises Unreachable for a special address at which no mirror lives.
        """
        host, address = endpoint_of(url).host, await self.private_address(url)
        if address and not any(ip_address(address) in ip_network(each) for each in _PRIVATE):
            raise Unreachable(f"{host} is at {address}, a special address, and is left out.")
        if address and host not in (address, "localhost"):
            self.pins[host] = address
        return address

    async def has(self, url: str, index: Index) -> bool:
        with contextlib.suppress(Unreachable):
            return (await self.get(url, index)).status == 200
        return False

    async def get(self, url: str, index: Index, accept: str = "") -> Reply:
        """Follows no redirect, and reads the body only with `accept`. Raises Unreachable."""
        target = endpoint_of(url)
        headers = [("Host", origin_of(url).partition("://")[2]), ("User-Agent", "acp-sandbox")]
        headers.append(("Accept", accept or "*/*"))
        own_host = origin_of(url) == origin_of(index.url)
        if (
            own_host
            and index.token
            and (token := read_token(index.url, index.token, self._environ))
        ):
            headers.append((token.header, token.value))

        reporter = _Unlogged(Redactor())
        policy = EgressPolicy([str(target)], self._deny, {**self.pins, **self._pinned})
        checkpoint, plain = Checkpoint(policy, reporter), origin_of(url).startswith("http:")
        try:
            with contextlib.closing(
                Dialler(checkpoint, self._trust, self._environ, reporter)
            ) as dialler:
                async with asyncio.timeout(_SECONDS):
                    allowed = await checkpoint.admit(Attempt(str(target)))
                    with contextlib.closing(await dialler.dial(allowed, plain_http=plain)) as link:
                        if not plain:
                            await dialler.start_tls(link)
                        return await _exchange(link, url, headers, bool(accept))
        except (Refused, Failure) as error:
            raise Unreachable(str(error)) from None
        except (OSError, h11.ProtocolError):  # h11's own words may quote the token.
            raise Unreachable(f"{target} gave no whole answer in {_SECONDS} s.") from None

    async def _look_up(self, name: str) -> list[str]:
        """Behind a proxy there is often no DNS. The dialler checks the address in any case."""
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS):
                found = await asyncio.to_thread(
                    socket.getaddrinfo, name, None, 0, socket.SOCK_STREAM
                )
        except OSError:
            return []
        return [normalise_address(str(each[4][0]).partition("%")[0]) for each in found]


async def _exchange(link: Link, url: str, headers: list[tuple[str, str]], with_body: bool) -> Reply:
    path = quote(path_of(urldefrag(url).url) or "/", safe="%/?&=:@!$'()*+,;")
    if proxy := link.forwarding_proxy:
        path = f"http://{link.target}{path}"
        if proxy.authorization:
            headers = [*headers, ("Proxy-Authorization", proxy.authorization.decode())]
    server = HttpPeer(h11.CLIENT, link.stream)
    await server.send(h11.Request(method="GET", target=path, headers=headers))
    await server.send(h11.EndOfMessage())
    while not isinstance(head := await server.receive(), h11.Response):
        pass
    body = bytearray()
    while with_body and len(body) < _MAX_PAGE:
        if not isinstance(event := await server.receive(), h11.Data):
            break
        body += event.data
    named = {name.decode(): value.decode("latin-1") for name, value in head.headers}
    return Reply(head.status_code, named, body.decode(errors="replace"))
