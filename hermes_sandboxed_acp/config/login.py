"""The `login` keys: how a subscriber signs in."""

from dataclasses import dataclass
from typing import Any

from .network import allowed_host
from .values import additive, count, mapping, relative_path, scalar, text, variable, words


def _port(value: Any) -> int:
    port = count(value)
    if not 1024 <= port < 1 << 16:
        raise ValueError(f"expected a port from 1024 to 65535, not {value!r}")
    return port


@dataclass(frozen=True)
class Login:
    command: tuple[str, ...] = scalar(words, ())
    # These variables and hosts apply only while that command runs.
    env: dict[str, str] = mapping(variable, text)
    hosts: tuple[str, ...] = additive(allowed_host)
    # The files of HOME that hold the login. Nothing else is kept.
    files: tuple[str, ...] = additive(relative_path)
    # Loopback ports to relay, besides the one that the sign-in URL names.
    callback_ports: tuple[int, ...] = additive(_port)
