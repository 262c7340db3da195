"""A download that nobody reads holds a fixed amount of the host's memory."""

import asyncio
import os
import socket

from hermes_sandboxed_acp.network.streams import SocketStream


def test_a_socket_is_read_no_further_than_its_limit_and_nothing_is_lost():
    sent, limit = os.urandom(50_000), 4096

    async def main():
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.sendall(sent)
        loop = asyncio.get_running_loop()
        _, stream = await loop.create_connection(lambda: SocketStream(limit), sock=ours)
        for _ in range(20):
            await asyncio.sleep(0)
        assert stream.received == limit
        received = b""
        while data := await stream.read():
            received += data
        stream.close()
        return received

    assert asyncio.run(main()) == sent
