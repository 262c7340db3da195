"""Lets the user's browser reach the loopback port on which a sign-in command awaits its callback.

This is the only way into a container, and only `acp-sandbox login` opens it. The container gets the
request without the browser's cookies, and the browser gets a page of ours, never the container's.
"""

import asyncio
import contextlib
import errno
from collections.abc import Callable

from ..channel.guest_code import guest_source
from ..channel.host import Channel
from ..errors import SandboxError, StartError
from .http1 import read_head
from .sign_in_parsing import reply_for_the_browser, request_for_the_command
from .streams import Failure, PrefixedStream, SocketStream, pump, stop

# The container chooses the ports by what it prints, so it may take only a few of the host's.
MAX_PORTS = 4

_MAX_CONNECTIONS = 16
_CONNECTION_SECONDS = 120


class _BrowserConnection(SocketStream):
    """An accepted socket, which hands itself to `serve` once it is connected."""

    def __init__(self, serve: Callable[[SocketStream], None]) -> None:
        super().__init__()
        self._serve = serve

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._serve(self)


class CallbackRelay:
    """Listens on the host's loopback, and carries each request to the same port inside."""

    def __init__(self, channel: Channel, tell: Callable[[str], None]) -> None:
        self._channel, self._tell = channel, tell
        self._ports: set[int] = set()
        self._listeners: list[asyncio.Server] = []
        self._serving: set[asyncio.Task[None]] = set()

    async def open(self, port: int) -> None:
        """Starts to relay a port. Raises StartError if another program has it."""
        if port in self._ports:
            return
        if len(self._ports) >= MAX_PORTS:
            return self._tell(
                f"The sign-in names more than {MAX_PORTS} local ports; the rest are not relayed."
            )

        def new_connection() -> _BrowserConnection:
            return _BrowserConnection(lambda browser: self._admit(browser, port))

        loop = asyncio.get_running_loop()
        for address in ("127.0.0.1", "::1"):
            try:
                self._listeners.append(await loop.create_server(new_connection, address, port))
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
        for listener in self._listeners:
            listener.close()
        await stop(*self._serving)

    def _admit(self, browser: SocketStream, port: int) -> None:
        if len(self._serving) >= _MAX_CONNECTIONS:
            return browser.close()
        task = asyncio.create_task(self._serve(browser, port))
        self._serving.add(task)
        task.add_done_callback(self._serving.discard)

    async def _serve(self, browser: SocketStream, port: int) -> None:
        with contextlib.closing(browser), contextlib.suppress(OSError, Failure, SandboxError):
            async with asyncio.timeout(_CONNECTION_SECONDS):
                head, rest = await read_head(browser)
                pipe = await self._channel.script(guest_source("login_callback.py"), str(port))
                request = PrefixedStream(request_for_the_command(head) + rest, browser)
                upload = asyncio.create_task(pump(request, pipe.stdio))
                answer = b""
                try:
                    with contextlib.suppress(ConnectionError, Failure):
                        answer, _ = await read_head(pipe.stdio)
                    await browser.write(reply_for_the_browser(answer, port))
                    browser.write_eof()
                    # The page is read and dropped: a server may fail if it cannot finish it.
                    while await pipe.stdio.read():
                        pass
                finally:
                    pipe.close()
                    await stop(upload)
