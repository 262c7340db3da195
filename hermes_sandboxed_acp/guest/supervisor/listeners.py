"""Loopback listeners, and a resolver that points the allowed names at them.

Most programs use the proxy's port. For one that ignores `HTTPS_PROXY`, the resolver gives each
allowed name a loopback address of its own, so that the listener there knows which host was meant:

    lookup of api.example     ->  127.0.53.1, and a listener on 127.0.53.1:443
    connection to that port   ->  CONNECT "api.example:443" to the host, which decides
    lookup of other.example   ->  NXDOMAIN, and LOOKUP "other.example" for the host's report

No query is ever forwarded, so DNS cannot carry data out.
"""

from __future__ import annotations

import socket
import struct
from collections.abc import Callable

from .loop import READ, outbox, watch
from .protocol import MAX_CONNECTIONS, MAX_PAYLOAD, Kind
from .streams import Stream

MAX_ROUTED_NAMES = 250

DNS_HEADER_SIZE = 12
DNS_TYPE_A = b"\0\1"
DNS_NOERROR, DNS_NXDOMAIN = 0x8580, 0x8583
# This starts an answer: a pointer to the question's name, type A, class IN, 60 s, four bytes.
DNS_A_RECORD = struct.pack("!HHHIH", 0xC00C, 1, 1, 60, 4)


class Listeners:
    """Turns each accepted connection into a stream of the channel."""

    def __init__(self) -> None:
        self.acceptors: dict[int, Callable[[], None]] = {}
        self.next_stream = 1
        self.connections = 0

    def listen(self, address: str, port: int, target: str) -> None:
        listener = socket.create_server((address, port), backlog=1024)
        listener.setblocking(False)

        def accept() -> None:
            try:
                sock, _ = listener.accept()
            except OSError:
                return
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            outbox.send(Kind.CONNECT, self.next_stream, target.encode())
            Stream(self.next_stream, sock.fileno(), sock.fileno(), sock, lambda: self.count(-1))
            self.next_stream += 2
            self.count(1)

        self.acceptors[listener.fileno()] = accept
        watch(listener.fileno(), self.events(), accept)

    def events(self) -> int:
        """At the limit nothing is accepted, and connections wait in the kernel's backlog."""
        return READ if self.connections < MAX_CONNECTIONS else 0

    def count(self, change: int) -> None:
        before = self.events()
        self.connections += change
        if self.events() != before:
            for fd, accept in self.acceptors.items():
                watch(fd, self.events(), accept)


class Resolver:
    """A DNS server on 127.0.0.1 that knows only the allowed names."""

    def __init__(self, listeners: Listeners, routes: list[tuple[str, int]]) -> None:
        self.listeners, self.routes = listeners, routes
        self.addresses: dict[str, str] = {}
        self.sock = socket.socket(type=socket.SOCK_DGRAM)
        self.sock.setblocking(False)
        self.sock.bind(("127.0.0.1", 53))
        watch(self.sock.fileno(), READ, self.ready)

    def ready(self) -> None:
        try:
            query, client = self.sock.recvfrom(512)
            self.sock.sendto(self.answer(query), client)
        except (OSError, IndexError, UnicodeDecodeError):
            pass  # A malformed query gets no answer.

    def answer(self, query: bytes) -> bytes:
        # The name is a row of labels, each after its length: b"\3api\7example\0".
        labels, end = [], DNS_HEADER_SIZE
        while query[end]:
            labels.append(query[end + 1 : end + 1 + query[end]].decode("ascii").lower())
            end += 1 + query[end]
        name, wants_ipv4 = ".".join(labels), query[end + 1 : end + 3] == DNS_TYPE_A
        question = query[DNS_HEADER_SIZE : end + 5]

        address, record = self.address_of(name), b""
        if address and wants_ipv4:
            record = DNS_A_RECORD + socket.inet_aton(address)
        elif wants_ipv4 and len(labels) > 1 and len(outbox) < MAX_PAYLOAD:
            # These frames have no window, so they are dropped while the host is behind.
            outbox.send(Kind.LOOKUP, 0, name.encode())
        flags = DNS_NOERROR if address else DNS_NXDOMAIN
        return query[:2] + struct.pack("!5H", flags, 1, bool(record), 0, 0) + question + record

    def address_of(self, name: str) -> str | None:
        """An allowed name gets its address and its listeners when it is first looked up."""
        if name not in self.addresses and len(self.addresses) < MAX_ROUTED_NAMES:
            ports = {port for pattern, port in self.routes if name_matches(name, pattern)}
            if ports:
                self.addresses[name] = f"127.0.53.{len(self.addresses) + 1}"
                for port in ports:
                    self.listeners.listen(self.addresses[name], port, f"{name}:{port}")
        return self.addresses.get(name)


def name_matches(name: str, pattern: str) -> bool:
    return name == pattern or (pattern.startswith("*.") and name.endswith(pattern[1:]))


def start_listening(proxy_port: int, routes: list[tuple[str, int]]) -> list[str]:
    """Returns what could not be set up for the programs that ignore the proxy."""
    listeners, failures = Listeners(), []
    listeners.listen("127.0.0.1", proxy_port, "")
    for host, port in routes:
        # No program looks up a loopback address, so its listener has to be there from the start.
        if host == "localhost" or (host.startswith("127.") and host.replace(".", "").isdigit()):
            try:
                listeners.listen(host.replace("localhost", "127.0.0.1"), port, f"{host}:{port}")
            except OSError as error:
                failures.append(f"{host}:{port}: {error.strerror}")
    try:
        Resolver(listeners, routes)
    except OSError as error:
        if routes:
            failures.append(f"name resolution: {error.strerror}")
    return failures
