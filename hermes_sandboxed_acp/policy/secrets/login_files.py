"""What a login file holds, and whether a rewritten one is worth keeping."""

import re

from ..bounded_json import parse_json

_SECRET_KEY = re.compile(r"token|key|secret", re.IGNORECASE)
_REFRESH_KEY = re.compile(r"refresh[_-]?token$", re.IGNORECASE)
_SHORTEST_SECRET = 16


def _texts(content: bytes) -> list[tuple[str, str]] | None:
    """Every non-empty text of a JSON document, with the key that it is under. None if it is not JSON."""
    try:
        waiting, found = [("", parse_json(content))], []
    except ValueError:
        return None
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, dict):
            waiting += value.items()
        elif isinstance(value, list):
            waiting += [(key, item) for item in value]
        elif isinstance(value, str) and value:
            found.append((key, value))
    return found


def secrets_in(content: bytes) -> list[str]:
    return [
        text
        for key, text in _texts(content) or ()
        if _SECRET_KEY.search(key) and len(text) >= _SHORTEST_SECRET
    ]


def is_refresh(old: bytes, new: bytes) -> bool:
    """False for a file that is half written, or that a CLI emptied after its refresh was rejected."""
    before, after = _texts(old), _texts(new)
    if not before:
        return bool(new.strip())
    if not after:
        return False
    had, has = (any(_REFRESH_KEY.search(key) for key, _ in texts) for texts in (before, after))
    return has or not had
