"""The way out for programs that ignore `HTTPS_PROXY`: a resolver, and the listeners it points to.

Each name gets a loopback address of its own, so that the listener there knows which host was
meant. The host is asked about every lookup, since the user may allow a name at any time:

    lookup of api.example     ->  LOOKUP "api.example", and the host answers "port 443"
                              ->  127.0.53.1, with a listener on 127.0.53.1:443
    connection to that port   ->  CONNECT "api.example:443" to the host, which decides
    lookup of other.example   ->  LOOKUP "other.example", and the host answers "no port": NXDOMAIN

The host answers from its lists alone and forwards no query, so DNS cannot carry data out. A
listener allows nothing by being there.
"""

from __future__ import annotations

import socket
import struct
import time

from .listeners import Listeners, is_own_name, name_matches
from .loop import READ, outbox, watch
from .protocol import MAX_PAYLOAD, Kind

MAX_NAME = 253
MAX_NAMES = 4096
MAX_LISTENERS = 600
MAX_HELD_QUERIES = 256
FIRST_ADDRESS = 0x7F003501  # 127.0.53.1
# A port is on trial if a person would be asked about a connection to it. Its listener lasts only
# this long, since one on 127.0.53.1:6379 keeps a server inside from binding 0.0.0.0:6379.
TRIAL_SECONDS = 5

DNS_HEADER_SIZE = 12
DNS_TYPE_A, DNS_TYPE_AAAA = b"\0\1", b"\0\x1c"
DNS_NOERROR, DNS_NXDOMAIN = 0x8580, 0x8583
# This starts an answer: a pointer to the question's name, type A, class IN, no caching, four bytes.
DNS_A_RECORD = struct.pack("!HHHIH", 0xC00C, 1, 1, 0, 4)


class Routes:
    """Keeps a listener for each port of each name that a program may dial."""

    def __init__(self, listeners: Listeners) -> None:
        self.listeners = listeners
        self.addresses: dict[str, str] = {}
        self.open: dict[tuple[str, int], socket.socket] = {}
        # When each listener on trial is to be closed.
        self.trials: dict[tuple[str, int], float] = {}

    def allow(self, pattern: str, port: int) -> str:
        """Add a route. Returns why its listener cannot be had, if it is needed now and cannot."""
        if port not in self.ports_of(pattern):
            self.listeners.routes.append((pattern, port))
        # No program looks up a loopback address, so its listener has to be there beforehand.
        if pattern == "localhost" or (
            pattern.startswith("127.") and pattern.replace(".", "").isdigit()
        ):
            return self.listen(pattern, pattern.replace("localhost", "127.0.0.1"), port)
        for name in self.addresses:
            if name_matches(name, pattern):
                self.listen(name, self.addresses[name], port)
                self.trials.pop((name, port), None)
        return ""

    def ports_of(self, name: str) -> set[int]:
        return {port for pattern, port in self.listeners.routes if name_matches(name, pattern)}

    def address_of(self, name: str, on_trial: list[int]) -> str:
        """A name gets its address and listeners when it is looked up. Empty if it has none."""
        allowed = self.ports_of(name)
        # Half of the listeners are kept for allowed ports, however many names are looked up.
        ports = allowed.union(on_trial if len(self.trials) < MAX_LISTENERS // 2 else ())
        if ports and name not in self.addresses and len(self.addresses) < MAX_NAMES:
            number = FIRST_ADDRESS + len(self.addresses)
            self.addresses[name] = socket.inet_ntoa(struct.pack("!I", number))
        if name not in self.addresses:
            return ""
        listening = [port for port in ports if not self.listen(name, self.addresses[name], port)]
        for port in set(listening) - allowed:
            self.trials[name, port] = time.monotonic() + TRIAL_SECONDS
        return self.addresses[name] if listening else ""

    def listen(self, name: str, address: str, port: int) -> str:
        """Returns the cause of a failure. Most often a server inside has taken the port."""
        if (name, port) not in self.open:
            if len(self.open) >= MAX_LISTENERS:
                return f"{name}:{port}: too many listeners"
            try:
                self.open[name, port] = self.listeners.listen(address, port, f"{name}:{port}")
            except OSError as error:
                return f"{name}:{port}: {error.strerror}"
        return ""

    def end_trials(self) -> None:
        for route in [route for route, end in self.trials.items() if end < time.monotonic()]:
            del self.trials[route]
            self.listeners.close(self.open.pop(route))


class Query:
    """One DNS question. Raises IndexError or UnicodeDecodeError if it is malformed."""

    def __init__(self, packet: bytes, client: tuple[str, int]) -> None:
        # The name is a row of labels, each after its length: b"\3api\7example\0".
        labels, end = [], DNS_HEADER_SIZE
        while packet[end]:
            labels.append(packet[end + 1 : end + 1 + packet[end]].decode("ascii").lower())
            end += 1 + packet[end]
        self.name, self.type, self.client = ".".join(labels), packet[end + 1 : end + 3], client
        self.number, self.question = packet[:2], packet[DNS_HEADER_SIZE : end + 5]

    def response(self, address: str) -> bytes:
        has_record = bool(address) and self.type == DNS_TYPE_A
        record = DNS_A_RECORD + socket.inet_aton(address) if has_record else b""
        header = struct.pack("!5H", DNS_NOERROR if address else DNS_NXDOMAIN, 1, has_record, 0, 0)
        return self.number + header + self.question + record


class Resolver:
    """A DNS server on 127.0.0.1 that knows only the routed names and the container's own."""

    def __init__(self) -> None:
        # The queries that wait for the host's answer about their name.
        self.held: list[Query] = []
        self.routes = Routes(Listeners([]))

    def start(self, proxy_port: int, routes: list[tuple[str, int]]) -> list[str]:
        """Starts the proxy's listener too. Returns what could not be set up for the routes."""
        self.routes.listeners.listen("127.0.0.1", proxy_port, "")
        failures = [self.routes.allow(pattern, port) for pattern, port in routes]
        try:
            self.sock = socket.socket(type=socket.SOCK_DGRAM)
            self.sock.setblocking(False)
            self.sock.bind(("127.0.0.1", 53))
            watch(self.sock.fileno(), READ, self.ready)
        except OSError as error:
            if routes:
                failures.append(f"name resolution: {error.strerror}")
        return list(filter(None, failures))

    def ready(self) -> None:
        try:
            query = Query(*self.sock.recvfrom(512))
        except (OSError, IndexError, UnicodeDecodeError):
            return  # A malformed query gets no answer.
        wants_address = query.type in (DNS_TYPE_A, DNS_TYPE_AAAA)
        is_for_host = wants_address and len(query.name) <= MAX_NAME and not is_own_name(query.name)
        # These frames have no window, so they are dropped while the host is behind.
        if not is_for_host or len(outbox) >= MAX_PAYLOAD:
            return self.respond(query, [])
        if all(other.name != query.name for other in self.held):
            outbox.send(Kind.LOOKUP, 0, query.name.encode())
        if len(self.held) < MAX_HELD_QUERIES:
            self.held.append(query)
        else:
            self.respond(query, [])

    def take_route(self, name: str, ports: list[int], on_trial: list[int]) -> None:
        """The host's word about a name, which answers a LOOKUP or comes unasked."""
        for port in ports:
            self.routes.allow(name, port)
        answered = [query for query in self.held if query.name == name]
        self.held = [query for query in self.held if query.name != name]
        for query in answered:
            self.respond(query, on_trial)

    def respond(self, query: Query, on_trial: list[int]) -> None:
        address = self.routes.address_of(query.name, on_trial)
        if not address and is_own_name(query.name):
            address = "127.0.0.1"
        try:  # noqa: SIM105 - importing contextlib would slow every start
            self.sock.sendto(query.response(address), query.client)
        except OSError:
            pass


resolver = Resolver()
