"""The host's end against forged frames. The wire is scripted: no agent can reach the real one."""

import asyncio
import itertools

import pytest

from hermes_sandboxed_acp.channel.frames import encode
from hermes_sandboxed_acp.channel.host import Channel, Setup
from hermes_sandboxed_acp.errors import AgentError
from hermes_sandboxed_acp.guest.supervisor.protocol import (
    HEADER,
    MAX_CONNECTIONS,
    NUMBER,
    WINDOW_OUT,
    Kind,
)

CONNECTED = encode(Kind.CONNECT, 1)


class ScriptedWire:
    def __init__(self, *chunks):
        self.chunks = [encode(Kind.SETUP), encode(Kind.WATCH_MOUNTS), *chunks]

    async def read(self):
        await asyncio.sleep(0.01)
        return self.chunks.pop(0) if self.chunks else b""

    def write(self, data):
        pass

    async def drain(self):
        pass


def outcome(*chunks):
    """Why the channel ended, and how many connections it served."""
    served = []

    async def never_read(stream, target):
        served.append(target)
        await asyncio.Event().wait()

    async def main():
        channel = Channel(ScriptedWire(*chunks), never_read, served.append)
        await channel.open(Setup())
        await channel.watch_mounts(["/project/.env"], [], lambda *_: AgentError("mount_lost", ""))
        while not channel.failure:
            await asyncio.sleep(0.01)
        await channel.close()
        return channel.failure.code

    return asyncio.run(main()), len(served)


@pytest.mark.parametrize(
    "forged",
    [
        b"a banner from a wrapper script\n",
        HEADER.pack(Kind.DATA, 1, 1 << 31),
        CONNECTED + encode(Kind.DATA, 1, bytes(WINDOW_OUT)) + encode(Kind.DATA, 1, b"x"),
        CONNECTED + encode(Kind.EOF, 1) + encode(Kind.DATA, 1, b"x"),
        CONNECTED + encode(Kind.CREDIT, 1, NUMBER.pack(1)),
        CONNECTED + encode(Kind.CREDIT, 1, b"x"),
        CONNECTED + CONNECTED,
        encode(Kind.CONNECT, 4),
        encode(Kind.CONNECT, 1, b"x" * 1000),
        encode(Kind.EXIT, 4, bytes(4)),
        encode(Kind.SPAWN, 4, b"{}"),
        encode(Kind.SETUP),
        encode(Kind.MOUNT_LOST),
        encode(Kind.MOUNT_LOST, 0, b"/etc/a"),
        encode(Kind.MOUNT_LOST, 0, NUMBER.pack(1)),
    ],
    ids=itertools.count(),
)
def test_a_forged_frame_ends_the_channel(forged):
    assert outcome(forged)[0] == "channel_violation"


def test_frames_within_the_rules_do_not():
    assert outcome(CONNECTED + encode(Kind.DATA, 1, bytes(WINDOW_OUT)), encode(Kind.EOF, 1)) == (
        "container_gone",
        1,
    )


def test_connections_are_bounded():
    flood = b"".join(encode(Kind.CONNECT, number) for number in range(1, 20_000, 2))
    assert outcome(flood) == ("container_gone", 2 * MAX_CONNECTIONS)


def test_nothing_is_served_after_a_lost_mount():
    assert outcome(encode(Kind.MOUNT_LOST, 0, NUMBER.pack(0)) + CONNECTED) == ("mount_lost", 0)
