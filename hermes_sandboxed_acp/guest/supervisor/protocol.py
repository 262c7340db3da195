"""The channel's frames and limits. Both ends use this one module.

A frame is a header (kind, stream, length) and a payload. Stream 0 is for frames that concern the
whole container. The host gives even numbers to the stdio of the processes that it starts, and the
supervisor gives odd numbers to TCP connections, so that neither has to ask the other for one.
"""

import struct
from enum import IntEnum

HEADER = struct.Struct("!BII")
NUMBER = struct.Struct("!I")
PAIR = struct.Struct("!HH")

MAX_PAYLOAD = 256 << 10
# The proxy serves this many connections at once. The channel carries twice as many, so that the
# ones beyond can be told why they are refused.
MAX_CONNECTIONS = 512

# A sender may have this many unacknowledged bytes on one stream. The outward window is the smaller
# one, because those bytes wait in the host's memory.
WINDOW_IN = 2 << 20
WINDOW_OUT = 256 << 10

# A stream that the host has dialled starts with this, once a server inside has accepted it.
CONNECTED = b"+"

# The host's time zone is in this folder of HOME, under its name, for an image that lacks it.
ZONES = ".acp-sandbox/zoneinfo/"


class Kind(IntEnum):
    # Either end sends these about one stream.
    DATA = 1
    EOF = 2
    CLOSE = 3
    CREDIT = 4  # The payload is the NUMBER of bytes that the receiver has consumed.

    # The host sends these, and the supervisor answers with a frame of the same kind.
    HEARTBEAT = 5
    SETUP = 6
    KILL_ALL = 7
    WATCH_MOUNTS = 8

    # The host sends these about one process. Its stdin and stdout are the frame's stream, and its
    # stderr is the next even one.
    SPAWN = 9
    SIGNAL = 10
    RESIZE = 11

    # The host sends this to join a new even stream to a server in the container.
    DIAL = 20

    # The supervisor sends these unasked.
    EXIT = 12  # The payload is a PAIR: the exit status, and whether memory ran out.
    CONNECT = 13  # The payload is `host:port`, or empty for a connection to the proxy.
    LOOKUP = 14  # The payload is a name. The host answers in kind, with its ports as JSON.
    MOUNT_LOST = 15  # The payload is a NUMBER for each lost path: its place in WATCH_MOUNTS.
