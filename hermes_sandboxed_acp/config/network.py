"""The `network` and `credentials` keys."""

from dataclasses import dataclass

from .values import additive, boolean, choice, mapping, scalar, text, variable


@dataclass(frozen=True)
class Network:
    allow: tuple[str, ...] = additive(text)
    deny: tuple[str, ...] = additive(text)
    hosts: dict[str, str] = mapping(text, text)
    ca_bundle: str | None = scalar(text)


@dataclass(frozen=True)
class Credential:
    env: str = scalar(variable)
    hosts: tuple[str, ...] = additive(text)
    mode: str = scalar(choice("broker", "direct"), "broker")
    header: str | None = scalar(text)
    flag: str | None = scalar(text)  # the agent also gets the value after this argument
    required: bool = scalar(boolean, False)  # one required credential, or a login, must be there
