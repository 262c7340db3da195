"""The `login` keys: how a subscriber signs in."""

from dataclasses import dataclass
from typing import Any

from .network import allowed_host
from .values import additive, count, mapping, relative_path, scalar, text, variable, words


def _port(value: Any) -> int:
    if not 1024 <= (port := count(value)) < 1 << 16:
        raise ValueError(f"expected a port from 1024 to 65535, not {value!r}")
    return port


@dataclass(frozen=True)
class Login:
    command: tuple[str, ...] = scalar(words, ())
    env: dict[str, str] = mapping(variable, text)  # for that command only
    hosts: tuple[str, ...] = additive(allowed_host)  # allowed during that command only
    files: tuple[str, ...] = additive(relative_path)
    callback_ports: tuple[int, ...] = additive(_port)  # besides the one that the sign-in URL names
