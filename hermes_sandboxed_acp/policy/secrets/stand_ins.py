"""Finds the tokens in a vendor's JSON, and makes stand-ins for them that its CLI will accept."""

import re
from collections.abc import Callable, Collection
from typing import Any

from .login_files import is_secret

# A signed JWT's first two parts only describe the account, and CLIs read them. The third is proof.
_CLAIMS = re.compile(r"eyJ[\w-]*\.eyJ[\w-]*\.(?=[\w-]+\Z)", re.ASCII)
_KIND = re.compile(r"[a-z]{2,4}[_.-]")
# These can stand in a header and, without an escape, in JSON.
_TOKEN = re.compile(r"[\w.~+/=:|-]{8,16384}", re.ASCII)


def secret_part(token: str) -> str:
    claims = _CLAIMS.match(token)
    return token[claims.end() :] if claims else token


def stand_in(token: str, ending: str) -> str:
    """It has the token's shape, and nothing of its secret.

    >>> stand_in("eyJhbGc.eyJzdWI.c2lnbmF0dXJl", "X"), stand_in("rt_0123456789abcdef", "X")
    ('eyJhbGc.eyJzdWI.X', 'rt_X')
    """
    start = _CLAIMS.match(token) or _KIND.match(token)
    return (start[0] if start else "") + ending


def with_strings_replaced(value: Any, replace: Callable[[str, str], str], key: str = "") -> Any:
    """A copy of parsed JSON. `replace` gets each string after the nearest key above it."""
    if isinstance(value, dict):
        return {name: with_strings_replaced(item, replace, name) for name, item in value.items()}
    if isinstance(value, list):
        return [with_strings_replaced(item, replace, key) for item in value]
    return replace(key, value) if isinstance(value, str) else value


def without_tokens(document: Any, fields: Collection[str], replace: Callable[[str], str]) -> Any:
    """Whatever else looks like a secret is replaced too, since a profile may not know them all."""

    def replaced(key: str, text: str) -> str:
        is_token = (key in fields and text) or is_secret(key, text) or _CLAIMS.match(text)
        return replace(text) if is_token else text

    return with_strings_replaced(document, replaced)


def tokens_in(document: Any, fields: Collection[str]) -> dict[str, str]:
    """The usable tokens by their fields' names, at any depth."""
    found = {}

    def note(key: str, text: str) -> str:
        if key in fields and _TOKEN.fullmatch(text):
            found[key] = text
        return text

    with_strings_replaced(document, note)
    return found
