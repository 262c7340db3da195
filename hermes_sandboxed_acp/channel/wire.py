"""Two interfaces: the bytes that an engine gives the channel, and those that a stream gives out.

Engines implement `Wire`. The proxy and the ACP guard are written against `Duplex`, so their tests
can put a socket in the place of a container.
"""

from typing import Protocol


class Wire(Protocol):
    """A container's attached stdio, with the engine's own framing taken off."""

    async def read(self) -> bytes:
        """The next bytes of stdout, empty at its end."""

    def write(self, data: bytes) -> None: ...

    async def drain(self) -> None:
        """Wait until the write buffer has room."""

    def stderr_tail(self) -> str:
        """The last few kilobytes of stderr: why the supervisor did not start, if it did not."""


class Duplex(Protocol):
    """One flow-controlled stream: a TCP connection from inside, or the stdio of a process."""

    async def read(self) -> bytes:
        """The next bytes, empty at the end."""

    async def write(self, data: bytes) -> None:
        """Waits for the far side's window. Raises ConnectionError once the stream is closed."""

    def write_eof(self) -> None: ...

    def close(self) -> None:
        """Data already written is still delivered."""
