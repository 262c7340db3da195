"""A real Gateway behind loopback ports, for clients on the host. Only the channel is left out."""

import asyncio
import http.client
import socket
import socketserver
import ssl
import threading

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.network.gateway import Gateway
from hermes_sandboxed_acp.network.streams import SocketStream
from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.report.audit_log import logs, read_log
from hermes_sandboxed_acp.report.reporter import Reporter

PATIENCE = 30


class RunningGateway:
    def __init__(self, rig, environ=None, credentials=(), agent=None, **network):
        rig.configure(network=network, credentials=list(credentials))
        settings, self.told = load(agent=agent), []
        self.reporter = Reporter(Redactor(), self.told.append)
        self.gateway = Gateway(
            settings.network, settings.environment.credentials, environ or {}, self.reporter
        )
        self.env = self.gateway.env
        self._loop, self._listeners, self._tasks = asyncio.new_event_loop(), [], []
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port = self._listen(self.gateway.serve_proxy)

    def _await(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(PATIENCE)

    def _listen(self, serve):
        tasks = self._tasks

        class Accepted(SocketStream):
            def connection_made(self, transport):
                super().connection_made(transport)
                tasks.append(asyncio.create_task(serve(self)))

        self._listeners.append(self._await(self._loop.create_server(Accepted, "127.0.0.1", 0)))
        return self._listeners[-1].sockets[0].getsockname()[1]

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def direct(self, host, port):
        """As a client that ignores the proxy arrives."""
        listener = self._listen(lambda stream: self.gateway.serve_direct(stream, host, port))
        return socket.create_connection(("127.0.0.1", listener), PATIENCE)

    def ask(self, request):
        """The status and body of the reply to a raw request."""
        with self.socket() as client:
            client.sendall(request.encode() if isinstance(request, str) else request)
            return reply_on(client)

    def tunnel(self, host, port):
        client = self.socket()
        client.sendall(f"CONNECT {host}:{port} HTTP/1.1\r\n\r\n".encode())
        assert read_until(client, b"\r\n\r\n").startswith(b"HTTP/1.1 200")
        return client

    def inside_context(self):
        """Trusts what the container is told to."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(
            cadata=self.gateway.home_files[".acp-sandbox/added.pem"].decode()
        )
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    def https(self, host, port, context=None):
        context = context or self.inside_context()
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self.port, timeout=PATIENCE, context=context
        )
        connection.set_tunnel(host, port)
        return connection

    def denials(self):
        return self.reporter.take_denials()

    def events(self, kind):
        return [record for log in logs() for record in read_log(log) if record["event"] == kind]

    def close(self):
        for listener in self._listeners:
            self._loop.call_soon_threadsafe(listener.close)
        self._await(self.gateway.close())
        self._await(asyncio.sleep(0))
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self.reporter.close()
        for task in self._tasks:
            if task.done() and not task.cancelled():
                task.result()  # no input may raise out of the gateway


def reply_on(client):
    reply = http.client.HTTPResponse(client)
    reply.begin()
    return reply.status, reply.read().decode()


def fetch(connection, path="/", headers=None, method="GET", body=None):
    connection.request(method, path, body, headers or {})
    reply = connection.getresponse()
    return reply.status, reply.read().decode()


def read_until(client, end):
    data = b""
    while not data.endswith(end) and (byte := client.recv(1)):
        data += byte
    return data


def read_all(client):
    data = b""
    try:
        while chunk := client.recv(1 << 16):
            data += chunk
    except ConnectionResetError:
        pass
    return data


def client_hello(name, padding=0):
    """OpenSSL's own ClientHello. `padding` puts an extension of that size before the others."""
    context, outgoing = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.check_hostname = False
    try:
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError:
        record = outgoing.read()
    return with_extension(record, 0xABAB, bytes(padding)) if padding else record


def with_extension(record, kind, content):
    body, start = record[9:], 34
    for size in (1, 2, 1):
        start += size + int.from_bytes(body[start : start + size])
    extensions = kind.to_bytes(2) + len(content).to_bytes(2) + content + body[start + 2 :]
    body = body[:start] + len(extensions).to_bytes(2) + extensions
    return record[:3] + (len(body) + 4).to_bytes(2) + b"\1" + len(body).to_bytes(3) + body


class Echo(socketserver.ThreadingTCPServer):
    """Plain TCP: sends `banner`, then whatever it gets. `received` is all of that."""

    daemon_threads = True

    def __init__(self, address="127.0.0.1", port=0, banner=b""):
        super().__init__((address, port), None)
        self.address, self.port = self.server_address
        self.banner, self.received, self.ended = banner, b"", 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, request, _):
        try:
            request.sendall(self.banner)
            while data := request.recv(1 << 16):
                self.received += data
                request.sendall(data)
        except OSError:
            pass
        self.ended += 1

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
