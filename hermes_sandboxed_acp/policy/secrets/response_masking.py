"""Masks keys that a server sends back, in a stream, without changing its length or delaying it."""

from collections.abc import Iterable

SHORTEST_MASKED = 8  # a shorter dummy key would match ordinary text

_SHORTEST_HELD = 4  # a message may well end in a key's first letters, and they give nothing away


class EchoMask:
    """Pieces come out in the sizes that they went in. A cut before a held tail would confirm a guess at the key."""

    def __init__(self, keys: Iterable[bytes]) -> None:
        self._keys = sorted(
            (key for key in keys if len(key) >= SHORTEST_MASKED), key=len, reverse=True
        )
        self._passed = b""  # the last few bytes that went out, in case they began a key
        self._held: list[bytes] = []

    def whole(self, data: bytes) -> bytes:
        for key in self._keys:
            data = data.replace(key, b"*" * len(key))
        return data

    def feed(self, data: bytes) -> list[bytes]:
        text = self.whole(b"".join(filter(None, (self._passed, *self._held, data))))
        overlap = max((_overlap(text, key) for key in self._keys), default=0)
        safe = len(text) - overlap if overlap >= _SHORTEST_HELD else len(text)
        sizes, ready, self._held = [*map(len, self._held), len(data)], [], []
        start = passed = len(self._passed)
        for size in filter(None, sizes):
            piece, start = text[start : start + size], start + size
            if start <= safe:
                ready.append(piece)
                passed = start
            else:
                self._held.append(piece)
        self._passed = text[max(0, passed - _SHORTEST_HELD) : passed] if overlap else b""
        return ready

    def flush(self) -> list[bytes]:
        held, self._held, self._passed = self._held, [], b""
        return held


def _overlap(data: bytes, key: bytes) -> int:
    """The length of the longest end of `data` that starts `key`."""
    position = max(0, len(data) - len(key))
    while (position := data.find(key[:1], position)) >= 0:
        if key.startswith(data[position:]):
            return len(data) - position
        position += 1
    return 0


class WebSocketMask:
    """Follows a server's frames, so that nothing is held past the end of one."""

    def __init__(self, mask: EchoMask) -> None:
        self._mask = mask
        self._header = b""
        self._payload_left = 0

    def feed(self, data: bytes) -> list[bytes]:
        ready, position = [], 0
        while position < len(data):
            piece = data[position : position + (self._payload_left or 1)]
            position += len(piece)
            if self._payload_left:
                self._payload_left -= len(piece)
                ready += self._mask.feed(piece) + ([] if self._payload_left else self._mask.flush())
            else:
                ready += self._read_header(piece)
        return ready

    def _read_header(self, byte: bytes) -> list[bytes]:
        header = self._header = self._header + byte
        length = header[1] & 0x7F if len(header) > 1 else 0
        if len(header) < {126: 4, 127: 10}.get(length, 2):
            return []
        self._header, self._payload_left = b"", int.from_bytes(header[2:]) if header[2:] else length
        return [header]
