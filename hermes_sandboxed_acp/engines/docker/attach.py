"""Attaches to a container's stdio on the event loop.

The SDK's `attach_socket` reads through a buffer that can swallow the first output, and over TLS or
SSH it returns something that asyncio cannot use. So this one request is made here.
"""

import asyncio
import socket
import ssl
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ..wire import FramedWire
from . import ssh
from .address import Address

if TYPE_CHECKING:
    from docker.tls import TLSConfig

_MAX_HEAD = 16 << 10


class Attachment(FramedWire):
    """Takes the daemon's HTTP response off the front of the stream. Frames follow it."""

    def __init__(self) -> None:
        super().__init__()
        self.upgraded = False
        self.answer = b""
        self.answered = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        if not self.upgraded:
            self.answer += data
            head, complete, data = self.answer.partition(b"\r\n\r\n")
            self.upgraded = bool(complete) and head.split()[1:2] in ([b"101"], [b"200"])
            if not self.upgraded:
                # A refusal's body holds its reason, and there is nothing more to wait for.
                if data or len(self.answer) > _MAX_HEAD:
                    self.hang_up()
                return
            self.answered.set()
        super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.answered.set()


async def attach(wire: Attachment, address: Address, api_version: str, container: str) -> None:
    """Call it before the container starts, so that no output is missed."""
    loop, url = (
        asyncio.get_running_loop(),
        urlsplit(address.url if address.socket else address.endpoint),
    )
    if address.socket:
        await loop.create_unix_connection(lambda: wire, sock=await _dial(str(address.socket)))
    elif address.over_ssh:
        await loop.create_unix_connection(lambda: wire, sock=ssh.dial(address.url))
    else:
        context = _tls_context(address.tls) if url.scheme == "https" else None
        await loop.create_connection(lambda: wire, url.hostname or "", url.port or 0, ssl=context)
    # Podman looks for its detach keys in binary input too, unless they are set to nothing.
    query = "stream=1&stdin=1&stdout=1&stderr=1&detachKeys="
    target = f"/v{api_version}/containers/{container}/attach?{query}"
    host, prefix = (url.netloc, url.path) if url.scheme in ("http", "https") else ("docker", "")
    headers = f"Host: {host}\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 0"
    wire.write(f"POST {prefix}{target} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    await wire.answered.wait()
    if not wire.answer:
        raise ConnectionResetError("it hung up")
    if not wire.upgraded:
        from docker.errors import APIError

        # Podman sets the container up on attaching, so this is where it reports a failed start.
        reason = wire.answer.partition(b"\r\n\r\n")[2].decode(errors="replace").strip()
        raise APIError("attaching failed", explanation=reason)


async def _dial(path: str) -> socket.socket:
    """Connect to a unix socket, and wait while its backlog is full.

    asyncio would take a full backlog for a connection in progress, which then never completes.
    """
    while True:
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        # The agent's downloads pass through this buffer, and the default size slows them.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        try:
            connection.connect(path)
        except OSError as error:
            connection.close()
            if not isinstance(error, BlockingIOError):
                raise
            await asyncio.sleep(0.02)
        else:
            return connection


def _tls_context(tls: "TLSConfig | None") -> ssl.SSLContext:
    """The SDK's TLS settings, in the form that asyncio takes."""
    context = ssl.create_default_context(cafile=tls.ca_cert if tls else None)
    if tls and not tls.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if tls and tls.cert:
        context.load_cert_chain(*tls.cert)
    return context
