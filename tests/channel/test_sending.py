"""How the host's frames are put on the wire, which is scripted here so that its writes show."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

from hermes_sandboxed_acp.channel.frames import Decoder, encode
from hermes_sandboxed_acp.channel.host import Channel, Setup
from hermes_sandboxed_acp.guest.supervisor.protocol import Kind


def writes_of(serve):
    """The frames of each write, when `serve` is given two connections that came together."""
    written, served = [], []

    async def main():
        incoming = asyncio.Queue()
        wire = SimpleNamespace(read=incoming.get, write=written.append, drain=AsyncMock())

        async def on_connection(stream, _):
            await serve(stream, channel)
            served.append(stream)
            await asyncio.Event().wait()

        channel = Channel(wire, on_connection, None)
        incoming.put_nowait(encode(Kind.SETUP))
        await channel.open(Setup())
        written.clear()
        incoming.put_nowait(encode(Kind.CONNECT, 1) + encode(Kind.CONNECT, 3))
        while len(served) < 2:
            await asyncio.sleep(0.01)
        await channel.close()

    asyncio.run(main())
    return [[(frame.kind, frame.stream) for frame in Decoder().feed(data)] for data in written]


def test_small_answers_to_several_connections_leave_in_one_write():
    async def serve(stream, _):
        await stream.write(b"answer")
        stream.write_eof()

    assert writes_of(serve) == [[(Kind.DATA, 1), (Kind.EOF, 1), (Kind.DATA, 3), (Kind.EOF, 3)]]


def test_a_large_answer_is_not_held():
    writes = writes_of(lambda stream, _: stream.write(bytes(64 << 10)))
    assert writes == [[(Kind.DATA, 1)], [(Kind.DATA, 3)]]


def test_any_other_frame_leaves_at_once_and_overtakes_none():
    async def serve(stream, channel):
        await stream.write(b"answer")
        channel.send_route("api.test", [443])

    assert writes_of(serve) == [[(Kind.DATA, number), (Kind.LOOKUP, 0)] for number in (1, 3)]
