"""The channel's framing. `inside_supervisor.py` repeats these numbers, because it can import nothing of ours."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

HEADER = struct.Struct("!BII")  # kind, stream, length of the payload
NUMBER = struct.Struct("!I")
PAIR = struct.Struct("!HH")

MAX_PAYLOAD = 256 << 10
WINDOW_IN = 2 << 20  # what the host may have in flight on one stream
WINDOW_OUT = 256 << 10  # what the container may: this is host memory
MAX_CONNECTIONS = 256


class Kind(IntEnum):
    DATA = 1
    EOF = 2
    CLOSE = 3
    CREDIT = 4
    HEARTBEAT = 5
    SETUP = 6  # answered in kind
    KILL_ALL = 7  # answered in kind
    SPAWN = 8  # stdio is the frame's stream, stderr the next even one
    SIGNAL = 9
    RESIZE = 10
    EXIT = 11
    CONNECT = 12  # on an odd stream; the payload is empty for the proxy, else `host:port`
    LOOKUP = 13


class Frame(NamedTuple):
    kind: Kind
    stream: int
    payload: bytes


class FrameError(ValueError):
    """The container sent what no supervisor of ours would."""


def encode(kind: Kind, stream: int = 0, payload: bytes | memoryview = b"") -> bytes:
    return HEADER.pack(kind, stream, len(payload)) + payload


def unpack(layout: struct.Struct, payload: bytes) -> tuple[int, ...]:
    if len(payload) != layout.size:
        raise FrameError("a frame of the wrong length")
    return layout.unpack(payload)


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= HEADER.size:
            kind, stream, length = HEADER.unpack_from(buffer)
            if not Kind.DATA <= kind <= Kind.LOOKUP:
                raise FrameError(f"a frame of unknown kind {kind}")
            if length > MAX_PAYLOAD:
                raise FrameError(f"a frame of {length} bytes")
            end = HEADER.size + length
            if len(buffer) < end:
                return
            payload = bytes(buffer[HEADER.size : end])
            del buffer[:end]
            yield Frame(Kind(kind), stream, payload)
