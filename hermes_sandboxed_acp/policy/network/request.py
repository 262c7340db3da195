"""An HTTP request as the checks see it, and what a check says when it fails."""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

Headers = list[tuple[bytes, bytes]]


class Objection(NamedTuple):
    """Why one check fails, and how the user can permit it. `decide` turns it into a denial."""

    rule: str
    remedy: str = ""


@dataclass(frozen=True)
class Request:
    """The head of one request. The method and path that are judged here are the ones forwarded."""

    method: bytes
    path: bytes  # with the query, and not decoded
    headers: Headers = field(default_factory=list, repr=False)
    encrypted: bool = True  # whether it would travel to the server over TLS
    url_authority: str | None = None  # the host in its first line, if that holds a whole URL

    @property
    def bare_path(self) -> str:
        """The path without its query."""
        return self.path.partition(b"?")[0].decode("latin-1")

    @property
    def has_body(self) -> bool:
        lengths = self.header_values("content-length")
        return bool(self.header_values("transfer-encoding")) or any(map(int, lengths))

    @property
    def wants_websocket(self) -> bool:
        return any(value.lower() == "websocket" for value in self.header_values("upgrade"))

    def header_values(self, name: str) -> list[str]:
        """Every value of the header with this lower-case name."""
        return [value.decode("latin-1") for value in self._by_name.get(name.encode(), ())]

    @functools.cached_property
    def _by_name(self) -> dict[bytes, list[bytes]]:
        by_name: dict[bytes, list[bytes]] = {}
        for name, value in self.headers:
            by_name.setdefault(name.lower(), []).append(value)
        return by_name
