"""Takes secrets out of text: for good, or behind stand-ins that can be put back."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from urllib.parse import quote

from .secret_shapes import Span, spans

REDACTED = "[REDACTED]"
MIN_KNOWN_LENGTH = 8  # anything shorter turns up in ordinary text
MAX_SECRETS = 250_000  # each costs memory; a text with more counts as one secret from end to end
MAX_SECRET_LINES = 1000  # a longer secret gets a single stand-in

_STAND_IN = r"\[REDACTED:[0-9a-f]{16}\]"
_SECRET_NAME = r"(?i)(?:(?:^|_|API)KEY|TOKEN|SECRET|PASSW(?:OR)?D|PASSPHRASE|CREDENTIALS?|_PAT|_PASS|_AUTH)$"


class Redactor:
    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known: frozenset[str] = frozenset()  # replaced, never changed: other threads may be reading it
        self._salt = os.urandom(16)
        for value in known:
            self.add(value)

    def add(self, value: str) -> None:
        """Treat this exact value as a secret, also as JSON and URLs spell it."""
        value = value.strip()
        if len(value) >= MIN_KNOWN_LENGTH:
            self._known |= {value, json.dumps(value)[1:-1], quote(value, safe="", errors="replace")}

    def redact(self, text: str) -> str:
        return self._replace(text, lambda _: REDACTED)

    def mask(self, text: str) -> tuple[str, dict[str, str]]:
        """The text with a stand-in for each line of each secret, and what each stand-in replaces."""
        by_secret: dict[str, str] = {}

        def stand_in(line: str) -> str:
            if not (secret := line.strip()):
                return line
            if secret not in by_secret:
                digest = hashlib.blake2b(secret.encode(errors="surrogatepass"), key=self._salt, digest_size=8)
                by_secret[secret] = f"[REDACTED:{digest.hexdigest()}]"
            return line.replace(secret, by_secret[secret])

        def line_by_line(secret: str) -> str:
            if len(by_secret) > MAX_SECRETS or secret.count("\n") + secret.count("\r") > 2 * MAX_SECRET_LINES:
                return stand_in(secret)
            return "".join(map(stand_in, re.split(r"(?<=[\r\n])", secret)))

        masked = self._replace(text, line_by_line)
        return masked, {name: secret for secret, name in by_secret.items()}

    def find(self, text: str) -> list[str]:
        """The kinds of secret in the text; an exact value is of the kind `known`."""
        return sorted({kind for _, _, kind in self._spans(text)})

    def _spans(self, text: str) -> Iterator[Span]:
        yield from spans(text)
        for value in self._known:
            start = text.find(value)
            while start >= 0:
                yield start, start + len(value), "known"
                start = text.find(value, start + len(value))

    def _replace(self, text: str, replacement: Callable[[str], str]) -> str:
        found = sorted(islice(self._spans(text), MAX_SECRETS + 1))
        if len(found) > MAX_SECRETS:
            return replacement(text)
        if not found:
            return text
        parts: list[str] = []
        copied = 0
        start, end, _ = found[0]
        for next_start, next_end, _ in [*found, (len(text), len(text), "")]:
            if next_start >= end:
                parts += text[copied:start], replacement(text[start:end])
                copied, start = end, next_start
            if next_end > end:
                end = next_end
        return "".join(parts) + text[copied:]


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
