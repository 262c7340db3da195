"""The upstream proxy that the host's own HTTPS_PROXY, HTTP_PROXY and NO_PROXY describe.

On a company's network it is the only way out. Its URL, which may hold a password, stays on the
host: the container knows only our proxy.
"""

import base64
import contextlib
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes

from ..channel.wire import Duplex
from ..errors import UsageError
from ..policy.network.hosts import (
    SCHEME_PORTS,
    Endpoint,
    is_address,
    parse_endpoint,
    parse_rule,
    split_url,
)
from .streams import Failure, PrefixedStream


@dataclass(frozen=True)
class UpstreamProxy:
    endpoint: Endpoint
    encrypted: bool  # whether the proxy itself is reached over TLS
    authorization: bytes = field(repr=False)  # the Proxy-Authorization header's value, or empty

    async def tunnel(self, stream: Duplex, target: Endpoint) -> Duplex:
        """Asks the proxy at the other end of `stream` for a tunnel. Raises Failure."""
        from .http1 import parse_response, read_head  # Every start reads this module; h11 can wait.

        request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n".encode()
        if self.authorization:
            request += b"Proxy-Authorization: %b\r\n" % self.authorization
        await stream.write(request + b"\r\n")

        head, rest = await read_head(stream)
        response = parse_response(head)
        status = response.status_code if response else 0
        if 200 <= status < 300:
            return PrefixedStream(rest, stream)
        answer = f"status {status}" if response else "something other than HTTP"
        hint = " Put your user name and password in its URL." if status == 407 else ""
        message = f"The host's proxy {self.endpoint} answered {answer} for {target}.{hint}"
        raise Failure(502, message)


class UpstreamProxies:
    """The host's proxy settings. Raises UsageError for a proxy that we cannot use."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._for_tunnels = _read_proxy(environ, "HTTPS_PROXY")
        self._for_plain_http = _read_proxy(environ, "HTTP_PROXY")
        self._no_proxy = _setting(environ, "NO_PROXY").replace(",", " ").split()

    def choose(
        self, target: Endpoint, fixed_addresses: list[str], *, plain_http: bool
    ) -> UpstreamProxy | None:
        """The proxy through which to reach a target, or None to connect directly."""
        proxy = self._for_plain_http if plain_http else self._for_tunnels
        if proxy is None:
            return None
        # To the proxy, a loopback address would mean its own machine.
        if any(ipaddress.ip_address(address).is_loopback for address in fixed_addresses):
            return None
        for host in (target.host, *fixed_addresses):
            if any(_exempts(entry, Endpoint(host, target.port)) for entry in self._no_proxy):
                return None
        return proxy


def _setting(environ: Mapping[str, str], name: str) -> str:
    """The lower-case variable wins, as it does for curl."""
    return (environ.get(name.lower()) or environ.get(name, "")).strip()


def _read_proxy(environ: Mapping[str, str], variable: str) -> UpstreamProxy | None:
    if not (url := _setting(environ, variable)):
        return None
    scheme, authority, rest = split_url(url if "://" in url else f"http://{url}")
    login, _, authority = authority.rpartition("@")
    with contextlib.suppress(ValueError):
        # An @ in the rest means that a password holds a slash, and we took its start for the host.
        if scheme in ("http", "https") and "@" not in rest:
            pair = unquote_to_bytes(login if ":" in login else f"{login}:")
            authorization = b"Basic " + base64.b64encode(pair) if login else b""
            endpoint = parse_endpoint(authority, SCHEME_PORTS[scheme])
            return UpstreamProxy(endpoint, scheme == "https", authorization)
    # The value may hold a password, so it is not shown.
    raise UsageError(
        "bad_config",
        f"${variable} is not the URL of an HTTP or HTTPS proxy.",
        "Write it as http://[USER:PASSWORD@]HOST:PORT, with any / # or ? percent-encoded. "
        "SOCKS is not supported.",
    )


def _exempts(entry: str, target: Endpoint) -> bool:
    """Whether one entry of NO_PROXY covers a target. There a name includes its subdomains."""
    try:
        if "/" in entry and "://" not in entry:
            return ipaddress.ip_address(target.host) in ipaddress.ip_network(entry, strict=False)
        rule = parse_rule(entry.lstrip("*."), scheme_sets_port=False)
    except ValueError:
        # Other programs read this variable too, so an entry that we cannot parse is passed over.
        return entry == "*"
    subdomains = rule._replace(host=f"*.{rule.host}")
    return rule.covers(target) or (not is_address(target.host) and subdomains.covers(target))
