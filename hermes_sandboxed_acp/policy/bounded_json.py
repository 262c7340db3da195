"""JSON from a container, refused before parsing if it would take far more memory than its text."""

import json
import math
from typing import Any

MAX_VALUES = 1_000_000


class JsonTooComplex(ValueError):
    pass


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a JSON number")
    return number


_DECODER = json.JSONDecoder(parse_constant=_finite, parse_float=_finite)


def _has_too_many_values(text: bytes) -> bool:
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 2 * MAX_VALUES:
        return True
    structure = b"".join(unescaped.split(b'"')[::2])
    return sum(map(structure.count, b"{[,")) > MAX_VALUES


def parse_json(text: bytes) -> Any:
    """Raises ValueError."""
    if len(text) > MAX_VALUES and _has_too_many_values(text):
        raise JsonTooComplex(f"JSON with more than {MAX_VALUES:,} values")
    try:
        return _DECODER.decode(text.decode(errors="replace"))
    except RecursionError:
        raise JsonTooComplex("JSON nested too deeply") from None
