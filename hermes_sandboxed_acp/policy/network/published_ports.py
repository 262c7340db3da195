"""The entries of `network.publish`, and the decision whether a port may be published."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from .addresses import THIS_MACHINE
from .decision import Allow, Attempt, EgressPolicy

HOST_ADDRESS = "127.0.0.1"
ANY_FREE_PORT = 0
MAX_PUBLISHED = 32

_ENTRY = re.compile(r"(?:(?:(?P<address>.+):)?(?P<host>[0-9]{1,5}):)?(?P<inside>[0-9]{1,5})")


class Published(NamedTuple):
    host_port: int
    port: int  # This is the one in the container.

    def __str__(self) -> str:
        return str(self.port) if self.host_port == self.port else f"{self.host_port}:{self.port}"


def parse_published(typed: str) -> Published:
    """PORT or HOST_PORT:PORT, or the ways in which Docker writes those. Raises ValueError.

    >>> parse_published("127.0.0.1:8080:5173/tcp")
    Published(host_port=8080, port=5173)
    """
    entry = re.sub(r"^(?:localhost|127\.0\.0\.1):", "", typed.strip().lower().removesuffix("/tcp"))
    match = _ENTRY.fullmatch(entry)
    if not match:
        raise ValueError(
            f"expected one TCP port as PORT or HOST_PORT:PORT, such as 8080:5173, not {typed!r}"
        )
    if match["address"]:
        raise ValueError(
            f"{typed!r}: a port is published on {HOST_ADDRESS} only; leave the address out"
        )
    published = Published(int(match["host"] or match["inside"]), int(match["inside"]))
    if not published.port or max(published) >= 1 << 16:
        raise ValueError(f"{typed!r}: a port is a number from 1 to 65535")
    return published


def publishing_objection(
    entries: Iterable[str],
    allow: Iterable[str],
    pins: Mapping[str, str],
    own_ports: Collection[int],
) -> str | None:
    """Why these ports cannot be published, if so. A way in must never meet a way out (G3).

    A way out carries the user's keys. Published, it would lend them to every program and web page
    on this machine. And one that led to a published port would hand them to the agent's server.
    `own_ports` are those on which we serve the container: the proxy, and Hermes' tools.
    """
    ports = [parse_published(entry) for entry in entries]
    if len(ports) > MAX_PUBLISHED:
        return f"at most {MAX_PUBLISHED} ports can be published"
    ways_out = EgressPolicy(allow, pins=pins)
    pinned_here = [name for name, address in pins.items() if address in THIS_MACHINE]

    def allowed(names: Iterable[str], port: int) -> str | None:
        targets = (f"{name}:{port}" for name in names)
        return next((t for t in targets if isinstance(ways_out.decide(Attempt(t)), Allow)), None)

    taken: dict[int, Published] = {}
    for published in ports:
        host_port, port = published
        if port in own_ports:
            return f"port {port} in the sandbox is its own way out, which cannot be published"
        if target := allowed(("localhost", HOST_ADDRESS), port):
            return f"port {port} in the sandbox leads to this machine, since {target} is allowed"
        if host_port == ANY_FREE_PORT:
            continue
        if target := allowed((*THIS_MACHINE, *pinned_here), host_port):
            return f"{published} would take the place of {target}, which the sandbox may reach"
        if taken.setdefault(host_port, published) != published:
            return f"{taken[host_port]} and {published} both need port {host_port} of this machine"
    return None
