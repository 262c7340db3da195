"""Which names, ports and addresses a sandbox may reach. Every name is normalised here, once."""

import ipaddress
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ...records import Denial
from .addresses import is_special

HTTPS_PORT = 443
SCHEME_PORTS = {"https": HTTPS_PORT, "wss": HTTPS_PORT, "http": 80, "ws": 80, "ssh": 22}

_MAX_NAME = 253
_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:]*)(?::([0-9]{1,5}))?")
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://([^/?#]*)(.*)", re.DOTALL)


class Refused(Exception):
    """A connection or request that policy does not permit."""

    def __init__(self, target: object, rule: str, remedy: str = "") -> None:
        super().__init__(rule)
        self.denial = Denial("network", str(target), rule, remedy)


class Endpoint(NamedTuple):
    """A normalised name or address and a port. In a rule the name may be `*.suffix`, and port 0 is any port."""

    host: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    def covers(self, other: "Endpoint") -> bool:
        named = (
            other.host.endswith(self.host[1:])
            if self.host.startswith("*.")
            else other.host == self.host
        )
        return named and self.port in (0, other.port)


def is_address(host: str) -> bool:
    """Of a normalised host."""
    return ":" in host or host.rpartition(".")[2].isdigit()


def normalise_address(text: str) -> str:
    if "%" in text:
        raise ValueError("an address cannot have a zone")
    address = ipaddress.ip_address(text.removeprefix("[").removesuffix("]"))
    return str(getattr(address, "ipv4_mapped", None) or address)


def normalise_host(text: str) -> str:
    """Lower case, ASCII and no final dot; or an address in its one canonical spelling. Raises ValueError."""
    if len(text) > _MAX_NAME + 1:
        raise ValueError("the name is too long")
    if ":" in text:
        return normalise_address(text)
    if not text.isascii():
        import idna

        text = idna.encode(text, uts46=True).decode()
    name = text.lower().removesuffix(".")
    if len(name) > _MAX_NAME or not _NAME.fullmatch(name):
        raise ValueError("a name is letters, digits and hyphens, between dots")
    # A resolver would read 0x7f.1 or 2130706433 as an address.
    return normalise_address(name) if _NUMBER.fullmatch(name.rpartition(".")[2]) else name


def parse_endpoint(authority: str, default_port: int = 0) -> Endpoint:
    if not (match := _AUTHORITY.fullmatch(authority)) or (
        match[2] and not 0 < int(match[2]) < 1 << 16
    ):
        raise ValueError("expected HOST or HOST:PORT, with a port from 1 to 65535")
    return Endpoint(normalise_host(match[1]), int(match[2] or default_port))


def requested(authority: str, default_port: int = 0) -> Endpoint:
    """What a client asked for. Raises Refused."""
    try:
        endpoint = parse_endpoint(authority, default_port)
        if endpoint.port:
            return endpoint
    except ValueError:
        pass
    raise Refused(ascii(authority[:_MAX_NAME])[1:-1], "not a valid host and port")


def split_url(url: str) -> tuple[str, str, str]:
    """Scheme, authority and the rest. The first two are empty when it is no absolute URL."""
    match = _URL.fullmatch(url)
    return (match[1].lower(), match[2], match[3]) if match else ("", "", url)


def parse_rule(typed: str, *, scheme_sets_port: bool = True) -> Endpoint:
    """An entry of a host list, as a person types it. Raises ValueError with the cause."""
    scheme, authority, rest = split_url(typed := typed.strip())
    if not scheme:
        authority, _, rest = typed.partition("/")
    if "@" in authority:
        raise ValueError("a host cannot have a user name or password; leave out all up to the @")
    if re.search(r"[\s,]", typed):
        raise ValueError(f"{typed!r} looks like several hosts; give each as an entry of its own")
    if rest.strip("/"):
        raise ValueError(
            f"a rule covers one whole host, not a path or a range; for that, write {authority!r}"
        )
    if authority.startswith("."):
        raise ValueError(f"for the subdomains of {authority[1:]}, write '*{authority}'")
    wildcard, authority = "*." * authority.startswith("*."), authority.removeprefix("*.")
    if "*" in authority:
        raise ValueError(
            f"{typed!r}: `*` can stand only for the subdomains of a name, as in '*.corp.example'"
        )
    if authority.count(":") > 1 and not authority.startswith("["):
        authority = f"[{authority}]"
    try:
        host, port = parse_endpoint(
            authority, SCHEME_PORTS.get(scheme, 0) if scheme_sets_port else 0
        )
    except ValueError as error:
        raise ValueError(f"{typed!r} is not a host: {error}") from None
    if wildcard and is_address(host):
        raise ValueError(f"{typed!r}: an address has no subdomains")
    if scheme and scheme_sets_port and not port:
        raise ValueError(f"{typed!r} needs a port, as in {host}:5432")
    return Endpoint(wildcard + host, port)


def check_same_host(target: Endpoint, authority: str, where: str) -> None:
    """A shared server picks the site by the name inside the connection, so that must be the allowed one."""
    named = requested(authority, target.port)
    if named != target:
        raise Refused(target, f"{where} names another host, {named}")


def allow_remedy(target: Endpoint) -> str:
    entry = target.host if target.port == HTTPS_PORT and ":" not in target.host else str(target)
    word = f"'{entry}'" if "[" in entry else entry
    return f"To permit it, pass --allow {word} or add it to network.allow."


class HostPolicy:
    def __init__(
        self, allow: Iterable[str], deny: Iterable[str] = (), pins: Mapping[str, str] | None = None
    ) -> None:
        self.allow = [Endpoint(host, port or HTTPS_PORT) for host, port in map(parse_rule, allow)]
        self._deny = [parse_rule(entry, scheme_sets_port=False) for entry in deny]
        self._pins = {
            normalise_host(name): normalise_address(address)
            for name, address in (pins or {}).items()
        }

    def check(self, target: Endpoint) -> None:
        """Raises Refused. Needs no lookup, so that a refused name never reaches a resolver."""
        self._check_not_denied(target, target)
        if not any(rule.covers(target) for rule in self.allow):
            raise Refused(target, "not in network.allow", allow_remedy(target))

    def fixed_addresses(self, host: str) -> list[str]:
        """The addresses that the user chose for a host, if any. These may be private."""
        if host in self._pins:
            return [self._pins[host]]
        if host == "localhost":
            return ["127.0.0.1", "::1"]
        return [host] if is_address(host) else []

    def usable(self, target: Endpoint, addresses: Sequence[str]) -> list[str]:
        """Those of an allowed target's addresses that may be dialled. Raises Refused if that leaves none."""
        kept, refusals = [], []
        for address in addresses:
            try:
                self._check_address(target, Endpoint(address, target.port))
                kept.append(address)
            except Refused as refusal:
                refusals.append(refusal)
        if refusals and not kept:
            raise refusals[0]
        return kept

    def _check_address(self, target: Endpoint, address: Endpoint) -> None:
        self._check_not_denied(target, address)
        chosen = address.host in self.fixed_addresses(target.host) or address in self.allow
        if not chosen and is_special(address.host):
            remedy = f"If you expect that, pin it in network.hosts. {allow_remedy(address)}"
            raise Refused(
                target, f"it resolves to {address.host}, a private or special address", remedy
            )

    def _check_not_denied(self, target: Endpoint, spelling: Endpoint) -> None:
        for rule in self._deny:
            if rule.covers(spelling):
                raise Refused(
                    target,
                    f"network.deny has {rule}",
                    f"To permit it, remove {rule} from network.deny.",
                )
