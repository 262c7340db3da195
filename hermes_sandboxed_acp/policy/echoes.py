"""Masks keys that a server sends back, in a stream, without changing its length or delaying it."""

from collections.abc import Iterable

SHORTEST_MASKED = 8  # a shorter dummy key would match ordinary text

_SHORTEST_HELD = 4  # a message may well end in a key's first letters, and they give nothing away


class EchoMask:
    def __init__(self, keys: Iterable[bytes]) -> None:
        self._keys = sorted((key for key in keys if len(key) >= SHORTEST_MASKED), key=len, reverse=True)
        self._tail = b""  # the end of the stream so far, where it is also the start of a key
        self._tail_passed = 0

    def whole(self, data: bytes) -> bytes:
        for key in self._keys:
            data = data.replace(key, b"*" * len(key))
        return data

    def feed(self, data: bytes) -> bytes:
        data, start = self.whole(self._tail + data), self._tail_passed
        size = max((_overlap(data, key) for key in self._keys), default=0)
        end = max(start, len(data) - size) if size >= _SHORTEST_HELD else len(data)
        self._tail, self._tail_passed = data[len(data) - size :], end - (len(data) - size)
        return data[start:end]

    def flush(self) -> bytes:
        held, self._tail, self._tail_passed = self._tail[self._tail_passed :], b"", 0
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

    def feed(self, data: bytes) -> bytes:
        parts, position = [], 0
        while position < len(data):
            piece = data[position : position + (self._payload_left or 1)]
            position += len(piece)
            if self._payload_left:
                self._payload_left -= len(piece)
                parts += [self._mask.feed(piece), b"" if self._payload_left else self._mask.flush()]
            else:
                parts.append(piece)
                self._read_header(piece)
        return b"".join(parts)

    def _read_header(self, byte: bytes) -> None:
        self._header += byte
        if len(self._header) >= 2:
            length = self._header[1] & 0x7F
            extension = {126: 2, 127: 8}.get(length, 0)
            if len(self._header) == 2 + extension:
                self._payload_left = int.from_bytes(self._header[2:]) if extension else length
                self._header = b""
