"""A private CA, and HTTP or HTTPS servers on loopback that record what they get."""

import datetime
import gzip
import ipaddress
import secrets
import socketserver
import ssl
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


def own_address():
    """A loopback address that no other test has, so that each can listen on port 443."""
    return "127." + ".".join(str(secrets.randbelow(150) + 100) for _ in range(3))


class PrivateCA:
    """`path` is its certificate, for `network.ca_bundle`."""

    def __init__(self, folder):
        self._folder, self._key = folder, ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN=Test CA {secrets.token_hex(4)}")
        self.path = folder / f"ca-{secrets.token_hex(4)}.pem"
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.path.write_bytes(
            self._issue(self._name, self._key, x509.BasicConstraints(True, None), usage)
        )

    def _issue(self, subject, key, *extensions):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        draft = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number()
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            draft = draft.add_extension(
                extension, critical=isinstance(extension, x509.BasicConstraints)
            )
        draft = draft.not_valid_before(now - day).not_valid_after(now + day)
        return draft.sign(self._key, hashes.SHA256()).public_bytes(PEM)

    def server_context(self, *names):
        key = ec.generate_private_key(ec.SECP256R1())
        entries = [
            x509.IPAddress(ipaddress.ip_address(n)) if n[-1].isdigit() else x509.DNSName(n)
            for n in names
        ]
        certificate = self._issue(
            x509.Name.from_rfc4514_string("CN=fixture"), key, x509.SubjectAlternativeName(entries)
        )
        file = self._folder / f"leaf-{secrets.token_hex(4)}.pem"
        private = key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        file.write_bytes(private + certificate)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(file)
        return context

    def client_context(self):
        return ssl.create_default_context(cafile=self.path)


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def content(self):
        """The body, decompressed if the client compressed it with gzip."""
        compressed = self.headers.get("Content-Encoding") == "gzip"
        return gzip.decompress(self.body) if compressed else self.body


class Exchange(BaseHTTPRequestHandler):
    """What a server's `respond` is given: `.path`, `.headers`, `.body`, and ways to answer."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, body=b"", status=200, headers=None):
        body = body.encode() if isinstance(body, str) else body
        self._start(status, {"Content-Length": len(body), **(headers or {})})
        if self.command != "HEAD":
            self.wfile.write(body)

    def stream(self, chunks, headers=None):
        self._start(200, {"Transfer-Encoding": "chunked", **(headers or {})})
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                self.body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        self.recorded = Request(self.command, self.path, self.headers, self.body)
        self.server.requests.append(self.recorded)
        self.server.respond(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_CONNECT = _serve

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Use it as `with Server(respond, tls=ca.server_context("api.test")) as server`.

    It records its `.requests`, and counts its `.connections`.
    """

    request_queue_size = 128

    def __init__(
        self,
        respond=lambda exchange: exchange.reply("hello"),
        *,
        tls=None,
        address="127.0.0.1",
        port=0,
    ):
        super().__init__((address, port), Exchange)
        self.respond, self._tls = respond, tls
        self.address, self.port = self.server_address
        self.requests, self.connections = [], 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self):
        socketserver.TCPServer.server_bind(self)  # HTTPServer's own would look its name up

    def verify_request(self, *_):
        self.connections += 1
        return True

    def finish_request(self, request, client_address):
        try:
            with (
                self._tls.wrap_socket(request, server_side=True)
                if self._tls
                else request.dup() as connection
            ):
                super().finish_request(connection, client_address)
        except OSError:
            pass

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
