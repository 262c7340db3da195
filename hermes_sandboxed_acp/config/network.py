"""The `network` and `credentials` keys."""

import re
from dataclasses import dataclass
from typing import Any

from ..policy.network.hosts import HTTPS_PORT, is_address, normalise_address, parse_rule
from .values import additive, boolean, choice, mapping, scalar, text, variable

_HEADER_NAME = re.compile(r"[a-z0-9_-]+")
_FRAMING_HEADERS = ("host", "connection", "content-length", "transfer-encoding", "upgrade")


def allowed_host(value: Any) -> str:
    rule = parse_rule(text(value))
    return str(rule._replace(port=0) if rule.port == HTTPS_PORT else rule)


def _host_on_any_port(value: Any) -> str:
    return str(parse_rule(text(value), scheme_sets_port=False))


def _pinned_name(value: Any) -> str:
    rule = parse_rule(text(value), scheme_sets_port=False)
    if rule.port or rule.host.startswith("*") or is_address(rule.host):
        raise ValueError(
            f"expected one name without a port, as in `model.test: 127.0.0.1`, not {value!r}"
        )
    return rule.host


def _address(value: Any) -> str:
    written = text(value).strip()
    try:
        return normalise_address("127.0.0.1" if written.lower() == "localhost" else written)
    except ValueError:
        raise ValueError(
            f"expected an IP address without a port, such as 127.0.0.1, not {value!r}"
        ) from None


def _header_name(value: Any) -> str:
    name = text(value).strip().lower().removesuffix(":")
    if not _HEADER_NAME.fullmatch(name) or name in _FRAMING_HEADERS:
        raise ValueError(
            "expected only the name of the header that carries the key, such as Authorization"
        )
    return name


@dataclass(frozen=True)
class Network:
    allow: tuple[str, ...] = additive(allowed_host)
    deny: tuple[str, ...] = additive(_host_on_any_port)
    hosts: dict[str, str] = mapping(_pinned_name, _address)
    ca_bundle: str | None = scalar(text)


@dataclass(frozen=True)
class Credential:
    env: str = scalar(variable)
    hosts: tuple[str, ...] = additive(_host_on_any_port)
    mode: str = scalar(choice("broker", "direct"), "broker")
    header: str | None = scalar(_header_name)
    flag: str | None = scalar(text)  # the agent also gets the value after this argument
    required: bool = scalar(boolean, False)  # one required credential, or a login, must be there
