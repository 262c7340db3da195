"""Masks a brokered key that a server sends back, so that the container never learns it (G3).

Servers quote a key in error messages, and some endpoints return the request's headers. A key is
replaced by as many asterisks, so that no length in the HTTP or WebSocket framing changes.
"""

from collections.abc import Iterable

# A shorter key is a dummy, and would match ordinary text.
SHORTEST_MASKED = 8

# An event of a stream may well end in a key's first letters, and must not wait for the next one.
# So few letters give nothing away, since they are the prefix that all of a vendor's keys share.
_SHORTEST_HELD = 4


class ResponseMask:
    """Masks keys in a stream, also when one is split between pieces.

    A piece that ends like the start of a key is held back whole until the next one shows what it
    is. Pieces come out in the sizes in which they went in: if we cut one before the doubtful tail,
    the agent could have a guess sent back and learn from the cut that it begins the key.

    >>> mask = ResponseMask([b"sk-0123456789"])
    >>> mask.feed(b"bad key sk-012"), mask.feed(b"3456789.")
    ([], [b'bad key ******', b'*******.'])
    """

    def __init__(self, keys: Iterable[bytes]) -> None:
        # The longest comes first, in case one key contains another.
        self._keys = sorted(
            (key for key in keys if len(key) >= SHORTEST_MASKED), key=len, reverse=True
        )
        self._sent_tail = b""  # the last few bytes that went out, in case they began a key
        self._held: list[bytes] = []

    @property
    def has_keys(self) -> bool:
        return bool(self._keys)

    def whole(self, data: bytes) -> bytes:
        """Masks a text that is complete."""
        for key in self._keys:
            data = data.replace(key, b"*" * len(key))
        return data

    def header(self, text: bytes) -> bytes:
        """Masks one part of a response's head."""
        return self.whole(text)

    def expect_body(self, content_type: str) -> None:
        """Keys are masked alike in every kind of body."""

    def feed(self, data: bytes) -> list[bytes]:
        """The pieces that may go out now."""
        if not self._keys:
            return [data] if data else []
        # Leaving out the empty parts lets `join` return `data` itself, without a copy.
        text = self.whole(b"".join(filter(None, (self._sent_tail, *self._held, data))))
        overlap = max((_overlap(text, key) for key in self._keys), default=0)
        safe_until = len(text) - overlap if overlap >= _SHORTEST_HELD else len(text)

        sizes = [len(piece) for piece in (*self._held, data) if piece]
        ready, self._held = [], []
        position = sent_until = len(self._sent_tail)
        for size in sizes:
            piece = text[position : position + size]
            position += size
            if position <= safe_until:
                ready.append(piece)
                sent_until = position
            else:
                self._held.append(piece)
        tail_start = max(0, sent_until - _SHORTEST_HELD)
        self._sent_tail = text[tail_start:sent_until] if overlap else b""
        return ready

    def flush(self) -> list[bytes]:
        """The pieces that were held, once the message has ended and they can begin no key."""
        held, self._held, self._sent_tail = self._held, [], b""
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
    """Masks the payloads of a server's WebSocket frames.

    It follows the framing so that nothing is held past the end of a frame: the client may have to
    answer that frame before the server sends another.
    """

    def __init__(self, mask: ResponseMask) -> None:
        self._mask = mask
        self._header = b""
        self._payload_left = 0

    def feed(self, data: bytes) -> list[bytes]:
        ready, position = [], 0
        while position < len(data):
            # A payload is taken in one piece, and a header one byte at a time.
            piece = data[position : position + (self._payload_left or 1)]
            position += len(piece)
            if self._payload_left:
                self._payload_left -= len(piece)
                ready += self._mask.feed(piece)
                if not self._payload_left:
                    ready += self._mask.flush()
            else:
                ready += self._read_header(piece)
        return ready

    def _read_header(self, byte: bytes) -> list[bytes]:
        """The frame's header once it is whole, and nothing before."""
        header = self._header = self._header + byte
        # A length of 126 or 127 says that the real one follows, in two or eight bytes (RFC 6455).
        length = header[1] & 0x7F if len(header) > 1 else 0
        if len(header) < {126: 4, 127: 10}.get(length, 2):
            return []
        self._header = b""
        self._payload_left = int.from_bytes(header[2:]) if header[2:] else length
        return [header]
