"""A container's stdio on the event loop.

The SDK's `attach_socket` reads through a buffer that can swallow the first output, and over TLS or SSH returns
something that asyncio cannot use. So this one request is made here.
"""

import asyncio
import socket
import ssl
import struct
import subprocess
import threading
from urllib.parse import urlsplit

from docker.tls import TLSConfig

from ..wire import BufferedWire
from .address import Address

_FRAME = struct.Struct("!BxxxI")  # stream, length
_STDOUT = 1
_MAX_HEAD = 16 << 10


class Attachment(BufferedWire):
    def __init__(self) -> None:
        super().__init__()
        self.status_line = b""
        self.answered = asyncio.Event()
        self._partial = b""
        self._stream = self._left = 0

    def data_received(self, data: bytes) -> None:
        data, self._partial = self._partial + data, b""
        if not self.answered.is_set():
            head, complete, rest = data.partition(b"\r\n\r\n")
            if not complete and len(data) < _MAX_HEAD:
                self._partial = data
                return
            self.status_line, data = head.partition(b"\r\n")[0], rest
            self.answered.set()
        view, at = memoryview(data), 0
        while at < len(data):
            if self._left:
                piece = view[at : at + self._left]
                (self._stdout_received if self._stream == _STDOUT else self._stderr_received)(piece)
                self._left -= len(piece)
                at += len(piece)
            elif len(data) - at >= _FRAME.size:
                self._stream, self._left = _FRAME.unpack_from(data, at)
                at += _FRAME.size
            else:
                self._partial = data[at:]
                return

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.answered.set()


async def attach(wire: Attachment, address: Address, api_version: str, container: str) -> None:
    """Call it before the container starts, so that no output is missed."""
    loop, url = asyncio.get_running_loop(), urlsplit(address.endpoint)
    if address.socket:
        await loop.create_unix_connection(lambda: wire, sock=await _dial(str(address.socket)))
    elif url.scheme == "ssh":
        await loop.create_unix_connection(lambda: wire, sock=_through_ssh(address.endpoint))
    else:
        context = _tls_context(address.tls) if url.scheme == "https" else None
        await loop.create_connection(lambda: wire, url.hostname or "", url.port or 0, ssl=context)
    # Podman looks for its detach keys in binary input too, unless they are set to nothing.
    target = f"/v{api_version}/containers/{container}/attach?stream=1&stdin=1&stdout=1&stderr=1&detachKeys="
    host, prefix = (url.netloc, url.path) if url.scheme in ("http", "https") else ("docker", "")
    headers = f"Host: {host}\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 0"
    wire.write(f"POST {prefix}{target} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    await wire.answered.wait()
    if wire.status_line.split()[1:2] not in ([b"101"], [b"200"]):
        raise ConnectionError(f"attaching failed ({wire.status_line.decode(errors='replace') or 'no answer'})")


async def _dial(path: str) -> socket.socket:
    """asyncio takes a unix socket's full backlog for a connection in progress, which then never is one."""
    while True:
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        try:
            connection.connect(path)
        except OSError as error:
            connection.close()
            if not isinstance(error, BlockingIOError):
                raise
            await asyncio.sleep(0.02)
        else:
            return connection


def _through_ssh(destination: str) -> socket.socket:
    ours, theirs = socket.socketpair()
    with theirs:
        command = ["ssh", "-T", "--", destination, "docker system dial-stdio"]
        # In a process group of its own, so that Ctrl-C reaches us alone and the turn can be cancelled in order.
        process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=theirs.fileno(), process_group=0)
    threading.Thread(target=process.wait, daemon=True).start()
    return ours


def _tls_context(tls: TLSConfig | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=tls.ca_cert if tls else None)
    if tls and not tls.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if tls and tls.cert:
        context.load_cert_chain(*tls.cert)
    return context
