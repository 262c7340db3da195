"""Encodes frames, and parses the untrusted ones that come from a container.

The format and its limits are defined in `guest/supervisor/protocol.py`, for both ends.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ..guest.supervisor.protocol import HEADER, MAX_PAYLOAD, Kind

_KINDS = {kind.value: kind for kind in Kind}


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
    """Cuts a stream of bytes into frames, however the engine has split it."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= HEADER.size:
            # The header is judged before its payload is awaited, which bounds the buffer.
            kind, stream, length = HEADER.unpack_from(buffer)
            if kind not in _KINDS:
                raise FrameError(f"a frame of unknown kind {kind}")
            if length > MAX_PAYLOAD:
                raise FrameError(f"a frame of {length} bytes")
            end = HEADER.size + length
            if len(buffer) < end:
                return
            payload = bytes(buffer[HEADER.size : end])
            del buffer[:end]
            yield Frame(_KINDS[kind], stream, payload)
