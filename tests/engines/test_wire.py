import asyncio
import socket

from hermes_sandboxed_acp.engines.docker.attach import Attachment
from hermes_sandboxed_acp.engines.wire import FRAME, STDERR, STDOUT, FramedWire


def frame(stream, data):
    return FRAME.pack(stream, len(data)) + data


def test_output_that_arrives_with_the_answer_is_kept_however_it_is_split():
    sent = (
        b"HTTP/1.1 101 UPGRADED\r\n\r\n"
        + frame(STDOUT, b"one")
        + frame(STDERR, b"oops")
        + frame(STDOUT, b"two")
    )
    for size in range(1, len(sent) + 1):
        wire = Attachment()
        for at in range(0, len(sent), size):
            wire.data_received(sent[at : at + size])
        assert (asyncio.run(wire.read()), wire.stderr_tail()) == (b"onetwo", "oops")


def test_a_flood_that_nobody_reads_is_held_back():
    async def flood():
        ours, theirs = socket.socketpair()
        theirs.setblocking(False)
        _, wire = await asyncio.get_running_loop().create_unix_connection(FramedWire, sock=ours)
        theirs.send(frame(STDERR, b"e" * 100_000) + FRAME.pack(STDOUT, 1 << 30))
        for _ in range(500):
            await asyncio.sleep(0)
            try:
                theirs.send(bytes(1 << 16))
            except BlockingIOError:
                continue
        sizes = len(await wire.read()), len(await wire.read()), len(wire.stderr_tail())
        wire.hang_up()
        theirs.close()
        return sizes

    held, resumed, errors = asyncio.run(flood())
    assert held < 2 << 20
    assert resumed
    assert errors == 4096
