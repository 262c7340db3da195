"""The `login` keys: how a subscriber signs in, and how the vendor's tokens are brokered."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..policy.network.hosts import HTTPS_PORT, Endpoint, parse_endpoint, split_url
from ..policy.network.request_rules import RequestRule
from ..state import state_home
from .network import allowed_host
from .request_rules import key_rule
from .values import (
    additive,
    choice,
    count,
    mapping,
    relative_path,
    scalar,
    section,
    text,
    variable,
    words,
)


def login_path(agent: str) -> Path:
    return state_home() / "logins" / f"{quote(agent, safe='')}.json"


def place_of(url: str) -> tuple[Endpoint, str]:
    """The host and the path of one of `Tokens.urls`."""
    scheme, authority, path = split_url(url)
    if scheme != "https" or not path.startswith("/") or "?" in path:
        raise ValueError("expected an https URL without a query, as in https://auth.example/token")
    return parse_endpoint(authority, HTTPS_PORT), path


def _url(value: Any) -> str:
    place_of(url := text(value).strip())
    return url


def _port(value: Any) -> int:
    port = count(value)
    if not 1024 <= port < 1 << 16:
        raise ValueError(f"expected a port from 1024 to 65535, not {value!r}")
    return port


@dataclass(frozen=True)
class Tokens:
    """A vendor's tokens, as far as the broker must know them to keep them on the host."""

    # The URLs whose JSON answers hold tokens.
    urls: tuple[str, ...] = additive(_url)
    # The fields that hold tokens, by their names in those answers and in the login's files.
    access: str = scalar(text, "access_token")
    refresh: str = scalar(text, "refresh_token")
    others: tuple[str, ...] = additive(text)
    # Where the access token is spent, and the requests that may carry it. With no rules, any may.
    hosts: tuple[str, ...] = additive(allowed_host)
    rules: tuple[RequestRule, ...] = additive(key_rule)
    # The host's own request for new tokens: a POST of these fields, and of the refresh token.
    refresh_url: str | None = scalar(_url)
    refresh_fields: dict[str, str] = mapping(text, text)
    refresh_as: str = scalar(choice("json", "form", "bearer"), "json")
    # The field of the login's files, if any, in which the CLI notes the time of a refresh.
    refreshed_at: str | None = scalar(text)

    @property
    def fields(self) -> tuple[str, ...]:
        return self.access, self.refresh, *self.others

    @property
    def places(self) -> list[tuple[Endpoint, str]]:
        """Every host and path at which tokens are handed out."""
        return [place_of(url) for url in (*self.urls, self.refresh_url) if url]

    @property
    def all_hosts(self) -> list[str]:
        return list(dict.fromkeys((*self.hosts, *(str(host) for host, _ in self.places))))


@dataclass(frozen=True)
class Login:
    command: tuple[str, ...] = scalar(words, ())
    # The command for `login --device`, which needs no browser on this machine.
    device_command: tuple[str, ...] = scalar(words, ())
    # These variables and hosts apply only while one of those commands runs.
    env: dict[str, str] = mapping(variable, text)
    hosts: tuple[str, ...] = additive(allowed_host)
    # The files of HOME that hold the login. Nothing else is kept.
    files: tuple[str, ...] = additive(relative_path)
    # Loopback ports to relay, besides the one that the sign-in URL names.
    callback_ports: tuple[int, ...] = additive(_port)
    # Whether the container gets stand-ins for the tokens, or the tokens themselves.
    mode: str = scalar(choice("broker", "direct"), "direct")
    tokens: Tokens = section(Tokens)
    # This is no key. It is true in the sandbox in which `login` runs the command.
    is_signing_in: bool = False

    @property
    def is_brokered(self) -> bool:
        return self.mode == "broker"
