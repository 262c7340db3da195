"""Takes secrets out of text, either for good or behind stand-ins that can be put back.

A secret is either a *known* value, such as the user's key, or text that has one of the shapes in
`secret_shapes`. Positions are passed around as *edges*: one flat list of offsets, in which a start
and an end alternate. The text may be hostile and hold a secret every few characters, so the work
on edges is done in bulk by built-in functions, not in a Python loop.
"""

import hashlib
import json
import operator
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, chain, compress, repeat
from urllib.parse import quote

from .secret_shapes import shaped_secrets, values_in

REDACTED = "[REDACTED]"
# A shorter value would turn up in ordinary text.
MIN_KNOWN_LENGTH = 8
# Each secret costs memory, so a text with more than this counts as one secret from end to end.
MAX_SECRETS = 250_000
# So does a text with more than FEW_SECRETS, if it has one in every MIN_SPACING characters.
FEW_SECRETS = 20_000
MIN_SPACING = 24
# A secret with more lines than this gets a single stand-in, not one for each line.
MAX_SECRET_LINES = 1000

_STAND_IN = r"\[REDACTED:[0-9a-f]{16}\]"
_SECRET_NAME = (
    r"(?i)(?:(?:^|_|API)KEY|TOKEN|SECRET|PASSW(?:OR)?D|PASSPHRASE|CREDENTIALS?|_PAT|_PASS|_AUTH)$"
)
_WORD_NUMBER_OR_PATH = r"[A-Za-z]{1,15}|[0-9]{1,11}|~?(?:/[\w.-]+)+/?"


class Redactor:
    """Finds and removes secrets. One run has one redactor, which learns each key as it is read."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        # This set is replaced and never changed, because other threads may be reading it.
        self.known: frozenset[str] = frozenset()
        # Stand-ins are keyed with this, so that the agent cannot use one to confirm a guess.
        self._salt = os.urandom(16)
        self.has_masked = False  # whether any stand-in has been made
        for value in known:
            self.add(value)

    def add(self, value: str) -> None:
        """Treat this exact value as a secret, also as JSON and URLs spell it."""
        value = value.strip()
        if len(value) >= MIN_KNOWN_LENGTH:
            self.known |= {value, json.dumps(value)[1:-1], quote(value, safe="", errors="replace")}

    def redact(self, text: str) -> str:
        """Replace each secret, known or shaped, with `[REDACTED]`."""
        return _replaced(text, self._edges(text))

    def redact_known(self, text: str) -> str:
        """Replace only the known values. This is cheap for a text that holds none."""
        if not self.holds_known(text):
            return text
        return _replaced(text, self._edges(text, shapes=False))

    def known_spans(self, text: str) -> list[tuple[int, int]]:
        """The start and end of each known value in the text, in order and without overlaps."""
        if not self.holds_known(text):
            return []
        edges = self._edges(text, shapes=False)
        return list(zip(edges[1:-1:2], edges[2::2], strict=True))

    def mask(self, text: str) -> tuple[str, dict[str, str]]:
        """Return the text with stand-ins for its secrets, and what each stand-in replaces.

        Each line of a secret gets a stand-in of its own, so that line numbers stay true:

            "key = sk-…"  ->  "key = [REDACTED:5f0c…]", {"[REDACTED:5f0c…]": "sk-…"}
        """
        by_secret: dict[str, str] = {}

        def stand_in(line: str) -> str:
            secret = line.strip()
            if not secret:
                return line
            if secret not in by_secret:
                digest = hashlib.blake2b(
                    secret.encode(errors="surrogatepass"), key=self._salt, digest_size=8
                )
                by_secret[secret] = f"[REDACTED:{digest.hexdigest()}]"
            return line.replace(secret, by_secret[secret])

        def line_by_line(secret: str) -> str:
            line_breaks = secret.count("\n") + secret.count("\r")
            if len(by_secret) > MAX_SECRETS or line_breaks > 2 * MAX_SECRET_LINES:
                return stand_in(secret)
            return "".join(map(stand_in, re.split(r"(?<=[\r\n])", secret)))

        edges = self._edges(text)
        # Plain and secret pieces alternate, beginning with a plain one.
        pieces = _pieces(text, edges[:-1], edges[1:])
        pieces[1::2] = map(line_by_line, pieces[1::2])
        if by_secret:
            self.has_masked = True
        return "".join(pieces), {name: secret for secret, name in by_secret.items()}

    def find(self, text: str) -> list[str]:
        """The kinds of secret in the text. An exact value is of the kind `known`."""
        return sorted({kind for kind, _ in self._secrets(text, 1)})

    def holds_known(self, text: str) -> bool:
        """Whether the text holds a known value. This is much cheaper than `find`."""
        return bool(values_in(text, self.known))

    def _secrets(
        self, text: str, most: int, *, shapes: bool = True
    ) -> Iterator[tuple[str, list[int]]]:
        """For each shape and known value in the text, its kind and up to `most` pairs of edges."""
        if shapes:
            yield from shaped_secrets(text, most)
        for value in values_in(text, self.known):
            # The running sum of gap, value, gap, value... gives each start and end.
            gaps = map(len, text.split(value, most)[:-1])
            lengths = chain.from_iterable(zip(gaps, repeat(len(value))))
            yield "known", list(accumulate(lengths))

    def _edges(self, text: str, *, shapes: bool = True) -> list[int]:
        """The edges of all secrets, between a leading 0 and the length of the text.

        For "a SECRET b" they are [0, 2, 8, 10].
        """
        most = min(MAX_SECRETS, max(FEW_SECRETS, len(text) // MIN_SPACING))
        edges: list[int] = []
        sources = 0
        for _, found in self._secrets(text, most + 1, shapes=shapes):
            edges += found
            sources += 1
            if len(edges) > 2 * most:
                return [0, 0, len(text), len(text)]
        # The matches of a single pattern are in order already, and never overlap.
        return [0, *(_without_overlaps(edges) if sources > 1 else edges), len(text)]


def _without_overlaps(edges: list[int]) -> Iterator[int]:
    """Sort the secrets and join those that overlap: [5, 9, 0, 2, 7, 12] gives 0, 2, 5, 12.

    With the starts and the ends sorted separately, there is plain text wherever an end comes no
    later than the next start.
    """
    starts, ends = sorted(edges[::2]), sorted(edges[1::2])
    neighbours = zip(ends, starts[1:], strict=False)
    gaps = compress(neighbours, map(operator.le, ends, starts[1:]))
    return chain(starts[:1], chain.from_iterable(gaps), ends[-1:])


def _pieces(text: str, starts: list[int], ends: list[int]) -> list[str]:
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def _replaced(text: str, edges: list[int]) -> str:
    return REDACTED.join(_pieces(text, edges[::2], edges[1::2]))


def restore(text: str, stand_ins: Mapping[str, str]) -> str:
    """Put secrets back. A stand-in that is not among `stand_ins` stays as it is."""
    return re.sub(_STAND_IN, lambda match: stand_ins.get(match[0], match[0]), text)


def has_stand_in(text: str) -> bool:
    """Whether the text holds anything in the form of a stand-in, from this run or another."""
    return re.search(_STAND_IN, text) is not None


def stand_ins_in(text: str) -> set[str]:
    return set(re.findall(_STAND_IN, text))


def host_secrets(environ: Mapping[str, str]) -> list[str]:
    """The values of the variables that are named like secrets.

    Paths, numbers and plain words such as `postgres` are left out, because masking those would
    damage ordinary text.
    """
    return [
        value
        for name, value in environ.items()
        if len(value) >= MIN_KNOWN_LENGTH
        and re.search(_SECRET_NAME, name)
        and not re.fullmatch(_WORD_NUMBER_OR_PATH, value)
    ]
