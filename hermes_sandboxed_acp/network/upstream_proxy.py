"""The proxy that the host's own environment names."""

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
from .streams import Failure, Replayed, read_head


@dataclass(frozen=True)
class Proxy:
    endpoint: Endpoint
    encrypted: bool
    authorization: bytes = field(repr=False)

    async def tunnel(self, stream: Duplex, target: Endpoint) -> Duplex:
        login = b"Proxy-Authorization: %b\r\n" % self.authorization if self.authorization else b""
        await stream.write(
            f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n".encode() + login + b"\r\n"
        )
        head, rest = await read_head(stream)
        status = head.partition(b" ")[2][:3]
        if not (status.isdigit() and status.startswith(b"2")):
            answer = f"status {int(status)}" if status.isdigit() else "something other than HTTP"
            hint = " Put your user name and password in its URL." if status == b"407" else ""
            raise Failure(
                502, f"The host's proxy {self.endpoint} answered {answer} for {target}.{hint}"
            )
        return Replayed(rest, stream)


def _setting(environ: Mapping[str, str], name: str) -> str:
    return (environ.get(name.lower()) or environ.get(name, "")).strip()


def _proxy(environ: Mapping[str, str], variable: str) -> Proxy | None:
    if not (url := _setting(environ, variable)):
        return None
    scheme, authority, rest = split_url(url if "://" in url else f"http://{url}")
    login, _, authority = authority.rpartition("@")
    with contextlib.suppress(ValueError):
        if scheme in ("http", "https") and "@" not in rest:
            pair = unquote_to_bytes(login if ":" in login else f"{login}:")
            authorization = b"Basic " + base64.b64encode(pair) if login else b""
            return Proxy(
                parse_endpoint(authority, SCHEME_PORTS[scheme]), scheme == "https", authorization
            )
    # The value may hold a password, so it is not shown.
    remedy = "Write it as http://[USER:PASSWORD@]HOST:PORT, with any / # or ? percent-encoded. SOCKS is not supported."
    raise UsageError("bad_config", f"${variable} is not the URL of an HTTP or HTTPS proxy.", remedy)


def _exempts(entry: str, target: Endpoint) -> bool:
    try:
        if "/" in entry and "://" not in entry:
            return ipaddress.ip_address(target.host) in ipaddress.ip_network(entry, strict=False)
        rule = parse_rule(entry.lstrip("*."), scheme_sets_port=False)
    except ValueError:
        return entry == "*"
    return rule.covers(target) or (
        not is_address(target.host) and rule._replace(host=f"*.{rule.host}").covers(target)
    )


class CompanyProxies:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._for_tunnels, self._for_plain_http = (
            _proxy(environ, "HTTPS_PROXY"),
            _proxy(environ, "HTTP_PROXY"),
        )
        self._exempt = _setting(environ, "NO_PROXY").replace(",", " ").split()

    def choose(
        self, target: Endpoint, fixed_addresses: list[str], *, plain_http: bool
    ) -> Proxy | None:
        proxy = self._for_plain_http if plain_http else self._for_tunnels
        if not proxy or any(
            ipaddress.ip_address(address).is_loopback for address in fixed_addresses
        ):
            return None  # the proxy's loopback is not ours
        spellings = [target._replace(host=host) for host in (target.host, *fixed_addresses)]
        return (
            None
            if any(_exempts(entry, one) for entry in self._exempt for one in spellings)
            else proxy
        )
