"""Masks known secrets in what the agent prints, even when one is split between two chunks.

An agent holds its key when that is not brokered, and always holds its login tokens. One `env` or
`cat` would put them in a chat or a CI log. Only exact values are masked here. The shapes of
`secret_shapes` are left alone, because a reply about a JWT or a sample key must stay readable.

This guards against accidents. An agent that wants to print its key can encode it first.
"""

from typing import Any

from .redaction import REDACTED, Redactor

# Text is held back once it ends in at least this many of a secret's first characters.
HEAD_LENGTH = 4


class StreamMasker:
    """Masks one stream of text. The end of a chunk is held back while it could begin a secret.

    With the known secret `sk-12345678`:

        feed("key: sk-123")  ->  "key: "
        feed("45678, sk-1")  ->  "[REDACTED], "
        flush()              ->  "sk-1"

    Ordinary text often ends in the first letter or two of some key, and holding those back would
    stall a prompt in mid-word. So fewer than `HEAD_LENGTH` characters are let through, and are
    remembered so that the rest of the secret is still recognised.
    """

    def __init__(self, redactor: Redactor) -> None:
        # The redactor is asked anew for each chunk, because a refreshed login adds to it.
        self._redactor = redactor
        # The end of the stream so far, in which a secret may have begun.
        self._tail = ""
        # How many characters of the tail have been returned already. The rest is held back.
        self._returned = 0

    def feed(self, chunk: str) -> str:
        """Return the text that can be shown now."""
        text = self._tail + chunk
        return self._release(text, self._start_of_unfinished_secret(text))

    def flush(self) -> str:
        """Return what was held back. The stream may go on afterwards."""
        tail = self._tail
        rest = self._release(tail, len(tail))
        # Should the other half of a secret come after all, that half is still masked.
        self._tail, self._returned = tail, len(tail)
        return rest

    def _start_of_unfinished_secret(self, text: str) -> int:
        """The earliest offset from which the rest of `text` begins a secret, or else its length."""
        earliest = len(text)
        for secret in self._redactor.known:
            head = secret[:HEAD_LENGTH]
            start = text.find(head, max(0, len(text) - len(secret) + 1))
            while 0 <= start < earliest:
                if secret.startswith(text[start:]):
                    earliest = start
                start = text.find(head, start + 1)
        return earliest

    def _release(self, text: str, hold_from: int) -> str:
        """Return the masked text up to `hold_from`, and keep the rest as the new tail."""
        pieces: list[str] = []
        position = self._returned
        for start, end in self._redactor.known_spans(text):
            if start < hold_from and end > position:
                pieces += text[position:start], REDACTED
                position = end
        pieces.append(text[position:hold_from])
        position = max(position, hold_from)

        keep_from = max(0, min(hold_from, len(text) - HEAD_LENGTH + 1))
        self._tail, self._returned = text[keep_from:], position - keep_from
        return "".join(pieces)


def mask_json(value: Any, redactor: Redactor) -> Any:
    """Return a JSON value with the known secrets masked in all its strings, keys included."""
    if not redactor.known:
        return value
    if isinstance(value, str):
        return redactor.redact_known(value)
    if isinstance(value, list):
        return [mask_json(item, redactor) for item in value]
    if isinstance(value, dict):
        return {
            redactor.redact_known(key): mask_json(item, redactor) for key, item in value.items()
        }
    return value
