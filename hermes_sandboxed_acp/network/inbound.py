"""The one way into a container: from a port on the host's loopback, over the channel.

Published ports and a sign-in's callback both use it. No engine takes part, so it works on all.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from ..channel.host import Channel
from ..channel.wire import Duplex
from ..errors import SandboxError
from ..guest.supervisor.protocol import CONNECTED
from .open_files import room_for_sockets
from .streams import Failure, PrefixedStream, SocketStream, stop

Serve = Callable[[SocketStream], Awaitable[None]]

# A server that listens on `localhost` may have bound only the IPv6 address.
_ADDRESSES_INSIDE = ("127.0.0.1", "::1")
# Only a server whose backlog is full makes a connection wait.
_DIAL_SECONDS = 30
_READ_AHEAD = 64 << 10


async def connect_inside(channel: Channel, port: int) -> Duplex | None:
    """A connection to the server on this port in the container, or None if none accepts it."""
    for address in _ADDRESSES_INSIDE:
        with contextlib.ExitStack() as unless_connected:
            stream = unless_connected.enter_context(contextlib.closing(channel.dial(address, port)))
            with contextlib.suppress(TimeoutError):
                if first := await asyncio.wait_for(stream.read(), _DIAL_SECONDS):
                    unless_connected.pop_all()
                    return PrefixedStream(first.removeprefix(CONNECTED), stream)
    return None


class _Accepted(SocketStream):
    """An accepted socket, which hands itself to `admit` once it is connected."""

    def __init__(self, admit: Callable[[SocketStream], None]) -> None:
        super().__init__(_READ_AHEAD)
        self._admit = admit

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._admit(self)


class HostListeners:
    """Ports of the host that serve at most `limit` connections between them (G5).

    One more is closed at once, and `on_excess` is given the number that are open.
    """

    def __init__(self, limit: int, on_excess: Callable[[int], None] = lambda _: None) -> None:
        self._limit, self._on_excess = limit, on_excess
        self._servers: list[asyncio.Server] = []
        self._clients: dict[asyncio.Task[None], SocketStream] = {}
        self._closed = False

    async def listen(self, address: str, port: int, serve: Serve) -> int:
        """Returns the port, which the kernel chooses if it was 0. Raises OSError."""
        server = await asyncio.get_running_loop().create_server(
            lambda: _Accepted(lambda client: self._admit(client, serve)), address, port
        )
        self._servers.append(server)
        # asyncio opens no socket, and raises nothing, for an address family that is switched off.
        return int(server.sockets[0].getsockname()[1]) if server.sockets else port

    async def close(self) -> None:
        self._closed = True
        for server in self._servers:
            server.close()
        await stop(*self._clients)

    def _admit(self, client: SocketStream, serve: Serve) -> None:
        already_open = len(self._clients)
        if self._closed:
            return client.close()
        if already_open >= min(self._limit, room_for_sockets(already_open + 1)):
            client.close()
            return self._on_excess(already_open)
        task = asyncio.create_task(_quietly(serve, client))
        self._clients[task] = client
        task.add_done_callback(lambda _: self._clients.pop(task).close())


async def _quietly(serve: Serve, client: SocketStream) -> None:
    """One side may hang up or send nonsense at any time, and then nobody is left to tell."""
    with contextlib.suppress(OSError, Failure, SandboxError):
        await serve(client)
