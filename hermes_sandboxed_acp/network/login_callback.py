"""Lets the user's browser reach a sign-in command's loopback port. Only `acp-sandbox login` opens this way in."""

import asyncio
import contextlib
import errno
from collections.abc import Callable

from ..channel.guest_code import guest_source
from ..channel.host import Channel
from ..errors import SandboxError, StartError
from .sign_in_parsing import reply_for_the_browser, request_for_the_command
from .streams import Failure, Replayed, SocketStream, pump, read_head, stop

MAX_PORTS = 4

_MAX_VISITS = 16
_VISIT_SECONDS = 120


class _Visit(SocketStream):
    def __init__(self, serve: Callable[[SocketStream], None]) -> None:
        super().__init__()
        self._serve = serve

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._serve(self)


class CallbackRelay:
    def __init__(self, channel: Channel, tell: Callable[[str], None]) -> None:
        self._channel, self._tell = channel, tell
        self._ports: set[int] = set()
        self._listeners: list[asyncio.Server] = []
        self._visits: set[asyncio.Task[None]] = set()

    async def open(self, port: int) -> None:
        if port in self._ports:
            return
        if len(self._ports) >= MAX_PORTS:
            return self._tell(
                f"The sign-in names more than {MAX_PORTS} local ports; the rest are not relayed."
            )

        def visit() -> _Visit:
            return _Visit(lambda browser: self._admit(browser, port))

        for address in ("127.0.0.1", "::1"):
            try:
                self._listeners.append(
                    await asyncio.get_running_loop().create_server(visit, address, port)
                )
            except OSError as error:
                # IPv6 may be off. But whoever holds the port, in either family, would be sent the sign-in code.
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
        await stop(*self._visits)

    def _admit(self, browser: SocketStream, port: int) -> None:
        if len(self._visits) >= _MAX_VISITS:
            return browser.close()
        task = asyncio.create_task(self._serve(browser, port))
        self._visits.add(task)
        task.add_done_callback(self._visits.discard)

    async def _serve(self, browser: SocketStream, port: int) -> None:
        with contextlib.closing(browser), contextlib.suppress(OSError, Failure, SandboxError):
            async with asyncio.timeout(_VISIT_SECONDS):
                head, rest = await read_head(browser)
                pipe = await self._channel.script(guest_source("login_callback.py"), str(port))
                request = Replayed(request_for_the_command(head) + rest, browser)
                upload, answer = asyncio.create_task(pump(request, pipe.stdio)), b""
                try:
                    with contextlib.suppress(ConnectionError, Failure):
                        answer, _ = await read_head(pipe.stdio)
                    await browser.write(reply_for_the_browser(answer, port))
                    browser.write_eof()
                    while await pipe.stdio.read():  # a server may fail if it cannot finish its page
                        pass
                finally:
                    pipe.close()
                    await stop(upload)
