"""Lets the user's browser reach the loopback port on which a sign-in command awaits its callback.

Only `acp-sandbox login` opens it. Unlike on a published port, the container gets the request
without the browser's cookies, and the browser gets a page of ours, never the container's.
"""

import asyncio
import contextlib
import errno
import functools
from collections.abc import Callable

from ..channel.host import Channel
from ..channel.wire import Duplex
from ..errors import StartError
from .http1 import read_head
from .inbound import HostListeners, connect_inside
from .sign_in_parsing import reply_for_the_browser, request_for_the_command
from .streams import Failure, PrefixedStream, SocketStream, stop

# The container chooses the ports by what it prints, so it may take only a few of the host's.
MAX_PORTS = 4

_MAX_CONNECTIONS = 16
_CONNECTION_SECONDS = 120


class CallbackRelay:
    """Listens on the host's loopback, and carries each request to the same port inside."""

    def __init__(self, channel: Channel, tell: Callable[[str], None]) -> None:
        self._channel, self._tell = channel, tell
        self._ports: set[int] = set()
        self._listeners = HostListeners(_MAX_CONNECTIONS)

    async def open(self, port: int) -> None:
        """Starts to relay a port. Raises StartError if another program has it."""
        if port in self._ports:
            return
        if len(self._ports) >= MAX_PORTS:
            return self._tell(
                f"The sign-in names more than {MAX_PORTS} local ports; the rest are not relayed."
            )
        for address in ("127.0.0.1", "::1"):
            try:
                await self._listeners.listen(address, port, functools.partial(self._serve, port))
            except OSError as error:
                # It is no error that IPv6 is off. But if another program holds the port, in either
                # family, the browser might send the sign-in code to that program.
                if address != "::1" or error.errno == errno.EADDRINUSE:
                    message = f"The sign-in needs port {port} of this machine, which is not free."
                    raise StartError(
                        "port_in_use", message, "Stop the program that uses it, and try again."
                    ) from None
        self._ports.add(port)
        self._tell(f"Until this command ends, localhost:{port} leads to the agent's sign-in.")

    async def close(self) -> None:
        await self._listeners.close()

    async def _serve(self, port: int, browser: SocketStream) -> None:
        async with asyncio.timeout(_CONNECTION_SECONDS):
            head, rest = await read_head(browser)
            request = PrefixedStream(request_for_the_command(head) + rest, browser)
            server = await connect_inside(self._channel, port)
            if server is None:
                return await browser.write(reply_for_the_browser(b"", port))
            upload = asyncio.create_task(_send(request, server))
            answer = b""
            try:
                with contextlib.suppress(ConnectionError, Failure):
                    answer, _ = await read_head(server)
                await browser.write(reply_for_the_browser(answer, port))
                browser.write_eof()
                # The page is read and dropped: a server may fail if it cannot finish it.
                while await server.read():
                    pass
            finally:
                server.close()
                await stop(upload)


async def _send(request: Duplex, server: Duplex) -> None:
    """The browser's end is not passed on, since some servers would then drop the sign-in."""
    while data := await request.read():
        await server.write(data)
