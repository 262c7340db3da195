"""Masks a token that a vendor hands out where its profile does not expect one (G3).

Such a token is new to us, so it is known only by the name before it. That name is no secret and
goes out at once. So nothing is held back, and as with keys no length changes.
"""

import re
from collections.abc import Callable, Iterable

from .response_masking import ResponseMask

_USUAL_FIELDS = ("access_token", "refresh_token", "id_token", "accessToken", "refreshToken")
# A name and what follows it fit into this many bytes.
_LOOK_BACK = 256
_END_IN_JSON, _END_IN_A_FORM = re.compile(rb'"'), re.compile(rb"[&;\s\"'<]")


class TokenMask(ResponseMask):
    r"""Besides the `keys`, it masks the value of each of the `fields`, and calls `on_found`.

    >>> mask = TokenMask([], [], lambda: None)
    >>> mask.feed(b'{"id_token": "ab') + mask.feed(b'cd", "text": "\\"id_token\\": \\"x\\""}')
    [b'{"id_token": "**', b'**", "text": "\\"id_token\\": \\"x\\""}']
    """

    def __init__(
        self, keys: Iterable[bytes], fields: Iterable[str], on_found: Callable[[], None]
    ) -> None:
        super().__init__(keys)
        names = "|".join(map(re.escape, (*fields, *_USUAL_FIELDS)))
        in_json = rf'"(?:{names})"\s{{0,50}}:\s{{0,50}}"'
        self._in_json = re.compile(in_json.encode())
        self._anywhere = re.compile(rf"{in_json}|(?:{names})=".encode())
        self._on_found = on_found
        self._opening: re.Pattern[bytes] | None = self._in_json
        self._before = b""
        self._closing: re.Pattern[bytes] | None = None  # It is set within a value.

    def header(self, text: bytes) -> bytes:
        """A redirection or a cookie can carry a token."""
        alone = TokenMask((), (), self._on_found)
        alone._opening = self._anywhere
        return self.whole(alone._without_values(text))

    def expect_body(self, content_type: str) -> None:
        """A model's own text must stay whole, though it may be code that names these fields.

        In JSON its quotes are escaped, so it never matches. In protobuf it cannot be told apart.
        """
        if "proto" in content_type or "grpc" in content_type:
            self._opening = None
        elif content_type and "json" not in content_type and "event-stream" not in content_type:
            self._opening = self._anywhere

    def feed(self, data: bytes) -> list[bytes]:
        return super().feed(self._without_values(data))

    def _without_values(self, data: bytes) -> bytes:
        text = bytearray(self._before + data)
        start = len(self._before)
        position = start if self._closing else 0
        while self._opening:
            if self._closing:
                end = self._closing.search(text, position)
                stop = end.start() if end else len(text)
                if stop > position:
                    text[position:stop] = b"*" * (stop - position)
                    self._on_found()
                position = stop
                if not end:
                    break
                self._closing = None
            if not (name := self._opening.search(text, position)):
                break
            position = name.end()
            self._closing = _END_IN_A_FORM if name[0].endswith(b"=") else _END_IN_JSON
        self._before = bytes(text[max(position, len(text) - _LOOK_BACK) :])
        return bytes(text[start:])
