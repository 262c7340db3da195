"""`--publish`: ports on the host's 127.0.0.1 that lead to servers in the container.

Bytes are copied both ways unread, so WebSockets, TLS and any other protocol over TCP pass. The
host's ports belong to the sandbox, and stay open while one container replaces another.
"""

import asyncio
import contextlib
import errno
import functools
import os
import re
from collections.abc import Callable, Collection
from http import HTTPStatus

from ..channel.host import MCP_PORT, PROXY_PORT, Channel
from ..config.network import Network
from ..config.remembered import allowed_now
from ..errors import StartError, UsageError
from ..policy.network.published_ports import (
    ANY_FREE_PORT,
    HOST_ADDRESS,
    Published,
    parse_published,
    publishing_objection,
)
from ..report.reporter import Reporter
from .inbound import HostListeners, connect_inside
from .streams import SocketStream, both_ways, pump

MAX_CONNECTIONS = 128

# A client that says nothing for this long is taken to speak another protocol than HTTP.
_FIRST_BYTES_SECONDS = 2
_HTTP_REQUEST = re.compile(rb"[A-Z]{3,7} /")
_RETRY = b"\r\nRefresh: 2\r\nCache-Control: no-store\r\n"


def check_published(network: Network) -> None:
    """Raises UsageError if `network.publish` asks for what must not be published."""
    allow, own_ports = allowed_now(network), (PROXY_PORT, MCP_PORT)
    if cause := publishing_objection(network.publish, allow, network.hosts, own_ports):
        remedy = "Publish another port, or drop one of the two settings that collide."
        raise UsageError("bad_config", f"network.publish: {cause}.", remedy)


class PublishedPorts:
    """One sandbox's published ports. `channel` gives that of its container, if one is ready.

    `typed` has the entries that were given as flags, which get their port or an error. An entry of
    the config gets a free port instead, since every sandbox with that config asks for the same one.
    """

    def __init__(
        self,
        network: Network,
        typed: Collection[str],
        reporter: Reporter,
        channel: Callable[[], Channel | None],
    ) -> None:
        check_published(network)
        self._entries, self._typed = network.publish, typed
        self._reporter, self._channel = reporter, channel
        self._listeners = HostListeners(MAX_CONNECTIONS, self._tell_of_excess)
        # For each entry that is open, the ports as they turned out.
        self._opened: dict[str, Published] = {}

    @property
    def on_the_host(self) -> list[int]:
        return [published.host_port for published in self._opened.values()]

    async def open(self) -> None:
        """Take the host's ports that are not yet ours. Raises StartError."""
        for entry in self._entries:
            if entry not in self._opened:
                self._opened[entry] = await self._open(entry)

    def announce(self) -> None:
        """Give the user and the agent each URL. Call when a container is ready."""
        for entry, (host_port, port) in self._opened.items():
            url = f"http://{HOST_ADDRESS}:{host_port}/"
            wanted = parse_published(entry).host_port
            moved = wanted not in (host_port, ANY_FREE_PORT)
            why = f", since port {wanted} of this machine is not free" if moved else ""
            self._reporter.event("publish", address=HOST_ADDRESS, host_port=host_port, port=port)
            self._reporter.tell(f"Port {port} of the sandbox is published at {url}{why}")
            self._reporter.tell_agent(
                f"The user can open a server that listens on port {port} here, at {url}"
            )

    async def close(self) -> None:
        await self._listeners.close()

    async def _open(self, entry: str) -> Published:
        host_port, port = parse_published(entry)
        listen = functools.partial(
            self._listeners.listen, HOST_ADDRESS, serve=functools.partial(self._serve, port)
        )
        try:
            try:
                return Published(await listen(host_port), port)
            except OSError as error:
                if entry in self._typed or error.errno != errno.EADDRINUSE:
                    raise
                return Published(await listen(ANY_FREE_PORT), port)
        except OSError as error:
            cause = os.strerror(error.errno or errno.EINVAL).lower()
            raise StartError(
                "port_in_use",
                f"Port {port} cannot be published on {HOST_ADDRESS}:{host_port}: {cause}.",
                f"Name another port with --publish HOST_PORT:{port}; 0:{port} takes any free one.",
            ) from None

    async def _serve(self, port: int, client: SocketStream) -> None:
        channel = self._channel()
        server = await connect_inside(channel, port) if channel else None
        if server is None:
            return await _say_that_nothing_listens(client, port)
        with contextlib.closing(server):
            await both_ways(pump(client, server), pump(server, client))

    def _tell_of_excess(self, already_open: int) -> None:
        self._reporter.tell(
            f"A connection to a published port was closed, since {already_open} are open already.",
            topic="published ports",
        )


async def _say_that_nothing_listens(client: SocketStream, port: int) -> None:
    """A browser gets a page that reloads itself until the server is up. Others are hung up on."""
    from .http1 import error_response  # This loads h11.

    async with asyncio.timeout(_FIRST_BYTES_SECONDS):
        if not _HTTP_REQUEST.match(await client.read()):
            return
        text = f"acp-sandbox: nothing in the sandbox listens on port {port} yet."
        await client.write(error_response(HTTPStatus.BAD_GATEWAY, text).replace(b"\r\n", _RETRY, 1))
        client.write_eof()
        # Closing on a client that is still sending would reset the connection, and lose the page.
        while await client.read():
            pass
