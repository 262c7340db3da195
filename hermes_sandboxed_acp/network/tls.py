"""TLS over any Duplex: a stream of the channel, a socket, or another TLS stream.

asyncio's own TLS needs a transport, which a stream of the channel is not. So OpenSSL works on two
buffers in memory here, and this class moves the bytes between them and the stream.
"""

import contextlib
import ssl

from ..channel.wire import Duplex

_MAX_RECORD = 16 << 10


class TlsStream:
    """The decrypted side of a TLS connection. Call `handshake` first."""

    def __init__(
        self, inner: Duplex, context: ssl.SSLContext, server_name: str | None = None
    ) -> None:
        """With a `server_name` this is the client's end, and verifies that name."""
        self._inner = inner
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(
            self._incoming, self._outgoing, server_name is None, server_name
        )
        self._at_end = False
        self._put_back = b""

    async def handshake(self) -> None:
        while True:
            try:
                self._tls.do_handshake()
                return await self._flush()
            except ssl.SSLWantReadError:
                await self._flush()
            if not (data := await self._inner.read()):
                raise ConnectionResetError("the connection ended within the TLS handshake")
            self._incoming.write(data)

    async def read(self) -> bytes:
        """All that can be decrypted without waiting, or nothing at the end of the stream."""
        if self._put_back:
            data, self._put_back = self._put_back, b""
            return data
        records: list[bytes] = []
        while not self._at_end:
            try:
                records.append(self._tls.read(_MAX_RECORD))
                self._at_end = not records[-1]
            except ssl.SSLWantReadError:
                if records:
                    break
                self._at_end = not self._incoming.write(await self._inner.read())
        return b"".join(records)

    def put_back(self, data: bytes) -> None:
        """The next `read` gives these bytes again."""
        self._put_back = data

    async def write(self, data: bytes) -> None:
        self._tls.write(data)
        await self._flush()

    async def send_close_notify(self) -> None:
        """Without this alert, a client cannot tell the end of a response from a cut connection."""
        # `unwrap` raises because the peer's own alert has not come yet. We do not wait for it.
        with contextlib.suppress(ssl.SSLError):
            self._tls.unwrap()
        await self._flush()

    def write_eof(self) -> None:
        self._inner.write_eof()

    def close(self) -> None:
        self._inner.close()

    async def _flush(self) -> None:
        if self._outgoing.pending:
            await self._inner.write(self._outgoing.read())
