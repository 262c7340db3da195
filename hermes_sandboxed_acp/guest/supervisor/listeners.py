"""Loopback listeners, whose connections go to the host.

Most programs use the proxy's port. For those that ignore `HTTPS_PROXY`, `resolver.py` opens more.

NO_PROXY cannot name all of the container's own addresses to every program. So a request to the
proxy for one of them is served here, and the host, whose loopback is another, never sees it.
"""

from __future__ import annotations

import re
import socket

from .loop import READ, WRITE, outbox, unwatch, watch
from .protocol import MAX_CONNECTIONS, Kind
from .streams import Bridge, Stream, shut_down_writing

MAX_LOCAL_HEAD = 64 << 10

# These are compiled at their first use, which most starts never reach.
PROXY_REQUEST = rb"(\S+) (?:http://)?([\w.-]+|\[[\w:.]+\])(?::(\d{1,5}))?([/?]\S*)?( HTTP/1.*\n)"
HOP_HEADERS = rb"(?im)^(?:proxy-[\w-]+|connection):.*\n"

# The address and port of each listener here, to which `dialling.py` never connects.
own_listeners: set[tuple[str, int]] = set()


class Listeners:
    """Turns each accepted connection into a stream of the channel."""

    def __init__(self, routes: list[tuple[str, int]]) -> None:
        self.routes = routes
        self.next_stream = 1
        self.connections = 0

    def listen(self, address: str, port: int, target: str) -> socket.socket:
        listener = socket.create_server((address, port), backlog=1024)
        listener.setblocking(False)
        own_listeners.add((address, port))
        watch(listener.fileno(), READ, lambda: self.accept(listener, target))
        return listener

    def close(self, listener: socket.socket) -> None:
        own_listeners.discard(listener.getsockname())
        unwatch(listener.fileno())
        listener.close()

    def accept(self, listener: socket.socket, target: str) -> None:
        try:
            sock, _ = listener.accept()
        except OSError:
            return
        # The host refuses from half this number on, and tells the user.
        if self.connections >= 2 * MAX_CONNECTIONS:
            sock.close()
            return
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stream = self.send_to_host(sock, target)
        if not target:
            # Any frame from the host, such as a refusal, puts the stream's own handler back.
            watch(stream.fd, READ, lambda: self.route(stream, sock))

    def send_to_host(self, sock: socket.socket, target: str) -> Stream:
        number = self.next_stream
        self.next_stream += 2
        self.count(1)
        outbox.send(Kind.CONNECT, number, target.encode())
        return Stream(number, sock.fileno(), sock.fileno(), sock, lambda: self.count(-1))

    def count(self, change: int) -> None:
        self.connections += change
        if self.connections == MAX_CONNECTIONS // 4:
            allow_open_files()

    def route(self, stream: Stream, sock: socket.socket) -> None:
        """Look at a client's first line to the proxy, and take it back if it is meant for us."""
        try:
            request = re.match(PROXY_REQUEST, sock.recv(MAX_LOCAL_HEAD, socket.MSG_PEEK))
        except BlockingIOError:
            return
        except OSError:
            request = None
        if request:
            host, port = request[2].decode().lower().strip("[]."), int(request[3] or 80)
            allowed = any(name_matches(host, name) and port == to for name, to in self.routes)
            if own_address(host) and not allowed and port < 1 << 16:
                try:
                    LocalRequest(self, sock.dup(), request, host, port)
                except OSError:
                    pass  # The kernel has no IPv6, or we have no descriptor left.
                else:
                    outbox.send(Kind.CLOSE, stream.number)
                    stream.close()
                    return
        stream.ready()


class LocalRequest:
    """Acts as the proxy for one request to a server in the container."""

    def __init__(
        self,
        listeners: Listeners,
        client: socket.socket,
        request: re.Match[bytes],
        host: str,
        port: int,
    ) -> None:
        self.listeners, self.client, self.request = listeners, client, request
        self.host, self.port = host, port
        self.received, self.error = b"", 0
        address = own_address(host)
        self.server = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        self.server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for sock in (client, self.server):
            sock.setblocking(False)
        listeners.count(1)
        self.server.connect_ex((address, port))
        watch(self.server.fileno(), WRITE, self.connected)

    def connected(self) -> None:
        unwatch(self.server.fileno())
        self.error = self.server.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if self.error and self.host in ("localhost", "127.0.0.1"):
            # The client may mean the host's port, and the host's refusal says how to allow that.
            self.server.close()
            self.listeners.count(-1)
            self.listeners.send_to_host(self.client, "")
        else:
            watch(self.client.fileno(), READ, self.read_head)

    def read_head(self) -> None:
        try:
            data = self.client.recv(MAX_LOCAL_HEAD - len(self.received))
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self.received += data
        blank_line = re.search(rb"\n\r?\n", self.received)
        if data and not blank_line:
            return
        to_client = to_server = b""
        if self.error or not blank_line:
            text = f"acp-sandbox: nothing in the container answers on port {self.port}.\n"
            to_client = f"HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\n\r\n{text}".encode()
            shut_down_writing(self.server)
        elif self.request[1] == b"CONNECT":
            to_client = b"HTTP/1.1 200 Connection established\r\n\r\n"
            to_server = self.received[blank_line.end() :]
        else:
            headers = self.received[self.request.end() : blank_line.start() + 1]
            to_server = self.head_for_server(headers) + self.received[blank_line.end() :]
        Bridge({self.client: to_client, self.server: to_server}, lambda: self.listeners.count(-1))

    def head_for_server(self, headers: bytes) -> bytes:
        """The connection is not kept, since the client's next request may be for another host."""
        method, _, _, path, version = self.request.groups(b"")
        connection = b"upgrade" if re.search(rb"(?im)^upgrade:", headers) else b"close"
        line = b"%s /%s%s" % (method, path.removeprefix(b"/"), version)
        return line + re.sub(HOP_HEADERS, b"", headers) + b"Connection: %s\r\n\r\n" % connection


def is_own_name(name: str) -> bool:
    return name in ("localhost", socket.gethostname()) or name.endswith(".localhost")


def own_address(host: str) -> str:
    """The address to connect to if `host` is the container itself, and otherwise nothing."""
    if host == "0.0.0.0" or is_own_name(host):
        return "127.0.0.1"
    if host in ("::1", "::", "ip6-localhost"):
        return "::1"
    return host if re.fullmatch(r"127(\.(25[0-5]|(2[0-4]|1\d|[1-9])?\d)){3}", host) else ""


def allow_open_files() -> None:
    """Some engines start us with a limit of 1,024, which is too few for all the connections."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(8 * MAX_CONNECTIONS, hard)), hard))


def name_matches(name: str, pattern: str) -> bool:
    return name == pattern or (pattern.startswith("*.") and name.endswith(pattern[1:]))
