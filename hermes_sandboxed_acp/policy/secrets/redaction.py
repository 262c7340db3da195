"""Takes secrets out of text: for good, or behind stand-ins that can be put back."""

import hashlib
import json
import operator
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, chain, compress, repeat
from urllib.parse import quote

from .secret_shapes import shaped_secrets

REDACTED = "[REDACTED]"
MIN_KNOWN_LENGTH = 8  # anything shorter turns up in ordinary text
MAX_SECRETS = 250_000  # each costs memory; a text with more counts as one secret from end to end
FEW_SECRETS, MIN_SPACING = (
    20_000,
    24,
)  # so does one with more than a few, if they leave it little else
MAX_SECRET_LINES = 1000  # a longer secret gets a single stand-in

_STAND_IN = r"\[REDACTED:[0-9a-f]{16}\]"
_SECRET_NAME = (
    r"(?i)(?:(?:^|_|API)KEY|TOKEN|SECRET|PASSW(?:OR)?D|PASSPHRASE|CREDENTIALS?|_PAT|_PASS|_AUTH)$"
)


class Redactor:
    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known: frozenset[str] = (
            frozenset()
        )  # replaced, never changed: other threads may be reading it
        self._salt = os.urandom(16)
        for value in known:
            self.add(value)

    def add(self, value: str) -> None:
        """Treat this exact value as a secret, also as JSON and URLs spell it."""
        value = value.strip()
        if len(value) >= MIN_KNOWN_LENGTH:
            self._known |= {value, json.dumps(value)[1:-1], quote(value, safe="", errors="replace")}

    def redact(self, text: str) -> str:
        edges = self._edges(text)
        return REDACTED.join(_pieces(text, edges[::2], edges[1::2]))

    def mask(self, text: str) -> tuple[str, dict[str, str]]:
        """The text with a stand-in for each line of each secret, and what each stand-in replaces."""
        by_secret: dict[str, str] = {}

        def stand_in(line: str) -> str:
            if not (secret := line.strip()):
                return line
            if secret not in by_secret:
                digest = hashlib.blake2b(
                    secret.encode(errors="surrogatepass"), key=self._salt, digest_size=8
                )
                by_secret[secret] = f"[REDACTED:{digest.hexdigest()}]"
            return line.replace(secret, by_secret[secret])

        def line_by_line(secret: str) -> str:
            if (
                len(by_secret) > MAX_SECRETS
                or secret.count("\n") + secret.count("\r") > 2 * MAX_SECRET_LINES
            ):
                return stand_in(secret)
            return "".join(map(stand_in, re.split(r"(?<=[\r\n])", secret)))

        edges = self._edges(text)
        pieces = _pieces(text, edges[:-1], edges[1:])
        pieces[1::2] = map(line_by_line, pieces[1::2])
        return "".join(pieces), {name: secret for secret, name in by_secret.items()}

    def find(self, text: str) -> list[str]:
        """The kinds of secret in the text; an exact value is of the kind `known`."""
        return sorted({kind for kind, _ in self._secrets(text, 1)})

    def _secrets(self, text: str, most: int) -> Iterator[tuple[str, list[int]]]:
        yield from shaped_secrets(text, most)
        for value in self._known:
            if value in text:
                gaps = map(len, text.split(value, most)[:-1])
                yield "known", list(accumulate(chain.from_iterable(zip(gaps, repeat(len(value))))))

    def _edges(self, text: str) -> list[int]:
        """Where the text turns secret and where it turns plain again, from 0 to its length."""
        most = min(MAX_SECRETS, max(FEW_SECRETS, len(text) // MIN_SPACING))
        edges: list[int] = []
        sources = 0
        for _, found in self._secrets(text, most + 1):
            edges += found
            sources += 1
            if len(edges) > 2 * most:
                return [0, 0, len(text), len(text)]
        return [0, *(_without_overlaps(edges) if sources > 1 else edges), len(text)]


def _without_overlaps(edges: list[int]) -> Iterator[int]:
    """With starts and ends sorted apart, there is a gap wherever an end comes no later than the next start."""
    starts, ends = sorted(edges[::2]), sorted(edges[1::2])
    neighbours = zip(ends, starts[1:], strict=False)
    gaps = compress(neighbours, map(operator.le, ends, starts[1:]))
    return chain(starts[:1], chain.from_iterable(gaps), ends[-1:])


def _pieces(text: str, starts: list[int], ends: list[int]) -> list[str]:
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def restore(text: str, stand_ins: Mapping[str, str]) -> str:
    """Put secrets back. A stand-in that is not among `stand_ins` stays as it is."""
    return re.sub(_STAND_IN, lambda match: stand_ins.get(match[0], match[0]), text)


def has_stand_in(text: str) -> bool:
    return re.search(_STAND_IN, text) is not None


def host_secrets(environ: Mapping[str, str]) -> list[str]:
    """Values of the variables named like secrets, but not paths, numbers or plain words such as `postgres`."""
    return [
        value
        for name, value in environ.items()
        if len(value) >= MIN_KNOWN_LENGTH
        and re.search(_SECRET_NAME, name)
        and not re.fullmatch(r"[A-Za-z]{1,15}|[0-9]{1,11}|~?(?:/[\w.-]+)+/?", value)
    ]
