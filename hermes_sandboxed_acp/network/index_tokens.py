"""Reads the token of a package index from where the user's own tool keeps it.

We store only the place. So a token has no second copy on the disk, and one that is renewed every
few hours is up to date at each start. No reader runs a program, and no error quotes a file.
"""

import base64
import netrc
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from ..config.index_tokens import TokenSource
from ..policy.network.hosts import split_url
from ..policy.network.index_urls import endpoint_of, split_login

Environ = Mapping[str, str]

# `${NAME}` as npm writes it, with Maven's `env.`, or with Yarn's `:-fallback`.
_VARIABLE = re.compile(r"\$\{(?:env\.)?(\w+)(?:\?|:?-([^}]*))?\}")
_URL = re.compile(r"""https?://(?:(?![,|]https?://)[^\s"<])*?@[^\s"'<,|]+""")


class Token(NamedTuple):
    """A header that signs a request, and each spelling of its secret that must not be shown."""

    header: str
    value: str
    secrets: tuple[str, ...]

    def __repr__(self) -> str:
        return f"Token({self.header})"


def read_token(url: str, source: TokenSource, environ: Environ) -> Token | None:
    """The token for the index at `url`, or None if `source` has none that can be sent."""
    import yaml

    try:
        token = _READERS[source.kind](url, source, environ)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None  # The file is missing, or has another shape than its tool would accept.
    except (yaml.YAMLError, ElementTree.ParseError, netrc.NetrcParseError):
        return None
    fits_a_header = token and token.value.isascii() and token.value.isprintable()
    return token if fits_a_header else None


def expand(text: str, environ: Environ) -> str:
    return _VARIABLE.sub(lambda match: environ.get(match[1]) or match[2] or "", text)


def parse_npmrc(text: str, environ: Environ) -> dict[str, str]:
    settings = {}
    for line in text.splitlines():
        key, _, value = map(str.strip, line.partition("="))
        if value[:1] in ("'", '"') and value.endswith(value[0]):
            value = value[1:-1]
        else:
            value = re.split(r"[;#]", value)[0].strip()
        if value and not key.startswith((";", "#")):
            settings[expand(key.strip("\"'"), environ)] = expand(value, environ)
    return settings


def parse_xml(file: str | Path) -> ElementTree.Element:
    """Maven's settings, with the namespace taken off each tag."""
    root = ElementTree.parse(file).getroot()
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def _text(source: TokenSource, environ: Environ) -> str:
    if source.place.startswith("$"):
        return environ.get(source.place[1:], "")
    return Path(source.place).read_text("utf-8-sig", "replace")


def _whole(value: str, header: str = "Authorization") -> Token | None:
    return Token(header, value, (value.split()[-1],)) if value.strip() else None


def _bearer(token: str) -> Token | None:
    return _whole(f"Bearer {token.strip()}") if token.strip() else None


def _basic(user: str, password: str) -> Token | None:
    """Some indexes take the token as the user name. Some show a password back in base64."""
    if not (secret := password or user):
        return None
    pair, alone = (base64.b64encode(text.encode()) for text in (f"{user}:{password}", secret))
    return Token("Authorization", f"Basic {pair.decode()}", (secret, pair.decode(), alone.decode()))


def _from_url(url: str, source: TokenSource, environ: Environ) -> Token | None:
    """`https://user:password@host/path`, anywhere in a file or variable but in a comment."""
    text = re.sub(r"(?m)^\s*[#;].*", "", _text(source, environ))
    for written in _URL.findall(expand(text, environ)):
        bare, login = split_login(written)
        if login and bare.rstrip("/").lower() == url.rstrip("/").lower():
            user, _, password = login.partition(":")
            return _basic(unquote(user), unquote(password))
    return None


def _from_netrc(url: str, source: TokenSource, _: Environ) -> Token | None:
    """Its `default` entry is passed over, since that was not written for this index."""
    hosts, endpoint = netrc.netrc(source.place).hosts, endpoint_of(url)
    user, _account, password = hosts.get(str(endpoint)) or hosts[endpoint.host]
    return _basic(user, password)


def _from_npmrc(url: str, source: TokenSource, environ: Environ) -> Token | None:
    """npm takes the entry with the longest path that the address starts with."""
    if source.place.startswith("$"):
        prefix = source.place[1:]
        names = (name for name in environ if name.lower().startswith(prefix))
        settings = {name[len(prefix) :]: environ[name] for name in names}
    else:
        settings = parse_npmrc(_text(source, environ), environ)
    _, authority, path = split_url(url)
    start = f"//{authority}{path}".rstrip("/")
    starts = []
    while start != "/":
        starts += [f"{start}/:", f"{start}:"]
        start = start.rpartition("/")[0]
    # Older files name no host, and then mean the main registry.
    if settings.get("registry", "").rstrip("/") == url.rstrip("/"):
        starts.append("")
    for start in starts:
        if token := _bearer(settings.get(f"{start}_authToken", "")):
            return token
        if pair := settings.get(f"{start}_auth"):
            return _basic(*base64.b64decode(pair).decode().split(":", 1))
        if password := settings.get(f"{start}_password"):
            return _basic(settings[f"{start}username"], base64.b64decode(password).decode())
    return None


def _from_yarnrc(url: str, source: TokenSource, environ: Environ) -> Token | None:
    """The `.yarnrc.yml` of Yarn 2 and later. The source's name is a scope, or empty."""
    import yaml

    settings = yaml.safe_load(_text(source, environ))
    spellings = (url.rstrip("/"), url.rstrip("/").partition(":")[2])
    blocks: list[Any] = [settings.get("npmScopes", {}).get(source.name.lstrip("@"), {})]
    for address, block in settings.get("npmRegistries", {}).items():
        blocks += [block] * (expand(address, environ).rstrip("/") in spellings)
    # The token at the top level belongs to the main registry, so no other host is sent it.
    main = expand(settings.get("npmRegistryServer", ""), environ)
    blocks += [settings] * (main.rstrip("/") in spellings)
    for block in blocks:
        if token := _bearer(expand(block.get("npmAuthToken", ""), environ)):
            return token
        if pair := expand(block.get("npmAuthIdent", ""), environ):
            return _basic(*(pair if ":" in pair else base64.b64decode(pair).decode()).split(":", 1))
    return None


def _from_uv_variables(_: str, source: TokenSource, environ: Environ) -> Token | None:
    user = source.place[1:].removesuffix("PASSWORD") + "USERNAME"
    return _basic(environ.get(user, ""), _text(source, environ))


def _from_cargo(_: str, source: TokenSource, environ: Environ) -> Token | None:
    """Cargo's token is the header's whole value."""
    text = _text(source, environ)
    is_variable = source.place.startswith("$")
    return _whole(text if is_variable else tomllib.loads(text)["registries"][source.name]["token"])


def _from_maven(_: str, source: TokenSource, environ: Environ) -> Token | None:
    from .maven_passwords import decrypted

    def value(element: ElementTree.Element, tag: str) -> str:
        return expand(element.findtext(tag, "").strip(), environ)

    for server in parse_xml(source.place).iterfind("servers/server"):
        if value(server, "id") != source.name:
            continue
        for header in server.iterfind("configuration/httpHeaders/property"):
            if re.fullmatch(r"(?i)authorization|[a-z-]+-token", value(header, "name")):
                return _whole(value(header, "value"), value(header, "name"))
        security = Path(source.place).with_name("settings-security.xml")
        master = parse_xml(security).findtext("master", "") if security.exists() else ""
        return _basic(value(server, "username"), decrypted(value(server, "password"), master))
    return None


_READERS: dict[str, Callable[[str, TokenSource, Environ], Token | None]] = {
    "url": _from_url,
    "netrc": _from_netrc,
    "npmrc": _from_npmrc,
    "yarnrc": _from_yarnrc,
    "uv": _from_uv_variables,
    "cargo": _from_cargo,
    "maven": _from_maven,
}
