"""The `approvals` and `reviewer` keys: rules for commands, and the model that reviews the rest."""

import ipaddress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from ..policy.commands.command_rules import rule_words
from .values import additive, choice, positive, scalar, text


def command_rule(value: Any) -> str:
    rule = text(value).strip()
    # This raises for a rule that could never match, which must not pass for a policy.
    rule_words(rule)
    return rule


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def endpoint(value: Any) -> str:
    """A URL to which commands and a key may be sent."""
    url = text(value).strip()
    parts = urlsplit(url)
    if not parts.hostname or parts.port == 0 or parts.username is not None or not url.isprintable():
        raise ValueError(
            "expected a complete URL without a user name, such as https://jev.example/v1/systemone"
        )
    if parts.scheme != "https" and not (parts.scheme == "http" and is_loopback(parts.hostname)):
        raise ValueError(
            "commands and the key are sent there, so it must be https://, or http:// on loopback"
        )
    return url


@dataclass(frozen=True)
class Approvals:
    allow: tuple[str, ...] = additive(command_rule)
    deny: tuple[str, ...] = additive(command_rule)
    # The seconds that a person has to answer.
    timeout: float = scalar(positive, 300.0)


@dataclass(frozen=True)
class Reviewer:
    provider: str | None = scalar(choice("typesafe-jev"))
    base_url: str | None = scalar(endpoint)
    model: str = scalar(text, "jev-latest")
    policy: str = scalar(text, "")
    # The seconds for one review, retries included.
    timeout: float = scalar(positive, 20.0)
