"""Reads an agent's login file: which tokens it holds, and whether a rewritten one is worth keeping.

The file comes out of the container, so the agent may have written anything into it.
"""

import re

from ..bounded_json import parse_json

_SECRET_KEY = re.compile(r"token|key|secret", re.IGNORECASE)
_REFRESH_KEY = re.compile(r"refresh[_-]?token$", re.IGNORECASE)
# A token is masked wherever it appears. It has no blanks, so that the agent cannot store one of
# our warnings as a token and have that masked.
_TOKEN = re.compile(r"\S{16,16384}")


def _strings(content: bytes) -> list[tuple[str, str]] | None:
    """Every non-empty string of a JSON document, with its nearest key. None if it is not JSON.

    {"a": {"b": "x"}, "c": ["y"]} gives ("b", "x") and ("c", "y").
    """
    try:
        waiting = [("", parse_json(content))]
    except ValueError:
        return None
    found = []
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, dict):
            waiting += value.items()
        elif isinstance(value, list):
            waiting += [(key, item) for item in value]
        elif isinstance(value, str) and value:
            found.append((key, value))
    return found


def is_secret(key: str, text: str) -> bool:
    """Whether a string of a JSON document holds a token, by the key that it stands under."""
    return bool(_SECRET_KEY.search(key)) and any(map(_TOKEN.fullmatch, text.split()))


def secrets_in(content: bytes) -> list[str]:
    """The tokens in a login file, which must be masked in output and in the log.

    In JSON they are the values of keys that are named like secrets. In any other format they are
    the long words that mix letters and digits.
    """
    strings = _strings(content)
    if strings is None:
        words = re.findall(r"[\w.~+/-]+", content.decode(errors="replace"))
        candidates = [word for word in words if re.search(r"[0-9][A-Za-z]", word)]
    else:
        # A value may be stored as its header has it: "Bearer TOKEN".
        named = [text for key, text in strings if is_secret(key, text)]
        candidates = [word for text in named for word in text.split()]
    return list(filter(_TOKEN.fullmatch, candidates))


def is_refresh(old: bytes, new: bytes) -> bool:
    """Whether `new` may replace `old` in the store.

    It may not if it is half written, or if the CLI emptied it after a refresh was rejected. Saving
    such a file would sign the user out.
    """
    before, after = _strings(old), _strings(new)
    if not before:
        return bool(new.strip())
    if not after:
        return False
    return _has_refresh_token(after) or not _has_refresh_token(before)


def _has_refresh_token(strings: list[tuple[str, str]]) -> bool:
    return any(_REFRESH_KEY.search(key) for key, _ in strings)
