"""Host names, addresses and the entries of host lists, each brought to one spelling.

A list can only be as good as its comparison. `Admin.Corp.Example.`, the same name in full-width
letters, and `0x7f.1` for 127.0.0.1 all mean something to a resolver. So every name is normalised
here before it is compared, and it is the normalised name that is looked up and dialled.
"""

import ipaddress
import re
from typing import NamedTuple

HTTPS_PORT = 443
SCHEME_PORTS = {"https": HTTPS_PORT, "wss": HTTPS_PORT, "http": 80, "ws": 80, "ssh": 22}
MAX_NAME = 253

_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:]*)(?::([0-9]{1,5}))?")
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://([^/?#]*)(.*)", re.DOTALL)


class Endpoint(NamedTuple):
    """A normalised name or address, and a port.

    As an entry of a host list, the name may be `*.suffix`, and port 0 means any port.
    """

    host: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    def covers(self, other: "Endpoint") -> bool:
        """Whether this entry of a list includes `other`. `*.a.test` does not include `a.test`."""
        if self.host.startswith("*."):
            named = other.host.endswith(self.host.removeprefix("*"))
        else:
            named = other.host == self.host
        return named and self.port in (0, other.port)


def is_address(host: str) -> bool:
    """Whether a normalised host is an IP address. No name ends in a number."""
    return ":" in host or host.rpartition(".")[2].isdigit()


def normalise_address(text: str) -> str:
    """An IP address in its shortest form, and as IPv4 if it is one in IPv6. Raises ValueError."""
    if "%" in text:
        raise ValueError("an address cannot have a zone")
    address = ipaddress.ip_address(text.removeprefix("[").removesuffix("]"))
    return str(getattr(address, "ipv4_mapped", None) or address)


def normalise_host(text: str) -> str:
    """A name in lower-case ASCII without a final dot, or an address. Raises ValueError.

    >>> normalise_host("Bücher.Example."), normalise_host("[::ffff:10.0.0.5]")
    ('xn--bcher-kva.example', '10.0.0.5')
    """
    if len(text) > MAX_NAME + 1:
        raise ValueError("the name is too long")
    if ":" in text:
        return normalise_address(text)
    if not text.isascii():
        import idna

        text = idna.encode(text, uts46=True).decode()
    name = text.lower().removesuffix(".")
    if len(name) > MAX_NAME or not _NAME.fullmatch(name):
        raise ValueError("a name is letters, digits and hyphens, between dots")
    # A resolver would read 0x7f.1 or 2130706433 as an address. So whatever ends in a number must
    # be an address in its ordinary form, or it is an error.
    return normalise_address(name) if _NUMBER.fullmatch(name.rpartition(".")[2]) else name


def parse_endpoint(authority: str, default_port: int = 0) -> Endpoint:
    """HOST or HOST:PORT, with an IPv6 address in brackets. Raises ValueError."""
    match = _AUTHORITY.fullmatch(authority)
    if not match or (match[2] and not 0 < int(match[2]) < 1 << 16):
        raise ValueError("expected HOST or HOST:PORT, with a port from 1 to 65535")
    return Endpoint(normalise_host(match[1]), int(match[2] or default_port))


def split_url(url: str) -> tuple[str, str, str]:
    """The scheme, the authority and the rest. The first two are empty unless the URL is absolute.

    Unlike `urlsplit`, this drops no character, so the rest can be forwarded exactly as it came.
    """
    match = _URL.fullmatch(url)
    return (match[1].lower(), match[2], match[3]) if match else ("", "", url)


def parse_rule(typed: str, *, scheme_sets_port: bool = True) -> Endpoint:
    """An entry of a host list, as a person types it. Raises ValueError with the cause.

    What looks narrower than it would be, such as a URL with a path, is an error. A deny list passes
    `scheme_sets_port=False`, so that a pasted URL denies its host on every port.

    >>> str(parse_rule("http://*.Corp.Example/"))
    '*.corp.example:80'
    """
    typed = typed.strip()
    scheme, authority, rest = split_url(typed)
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
    wildcard = "*." if authority.startswith("*.") else ""
    authority = authority.removeprefix(wildcard)
    if "*" in authority:
        raise ValueError(
            f"{typed!r}: `*` can stand only for the subdomains of a name, as in '*.corp.example'"
        )
    if authority.count(":") > 1 and not authority.startswith("["):
        authority = f"[{authority}]"  # It is an IPv6 address that was typed without brackets.
    default_port = SCHEME_PORTS.get(scheme, 0) if scheme_sets_port else 0
    try:
        host, port = parse_endpoint(authority, default_port)
    except ValueError as error:
        raise ValueError(f"{typed!r} is not a host: {error}") from None
    if wildcard and is_address(host):
        raise ValueError(f"{typed!r}: an address has no subdomains")
    if scheme and scheme_sets_port and not port:
        raise ValueError(f"{typed!r} needs a port, as in {host}:5432")
    return Endpoint(wildcard + host, port)


def allow_remedy(target: Endpoint) -> str:
    """The sentence that tells the user how to allow a target, in words that can be pasted."""
    entry = target.host if target.port == HTTPS_PORT and ":" not in target.host else str(target)
    word = f"'{entry}'" if "[" in entry else entry
    # The agent chooses the name, and could choose `--forget`.
    command = f"acp-sandbox allow {'-- ' if word.startswith('-') else ''}{word}"
    return f"To permit it, run `{command}`, pass --allow {word} or add it to network.allow."
