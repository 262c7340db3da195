"""Parses JSON from a container, unless it would take far more memory than its text.

Each `[],` of three bytes becomes a Python object of about sixty, so a bound on the length of the
text is not enough.
"""

import json
import math
from typing import Any

MAX_VALUES = 1_000_000


class JsonTooComplex(ValueError):
    """The JSON has too many values, or is nested too deeply."""


def _finite(text: str) -> float:
    """Python reads `NaN` and `1e999`, but would write them back as text that is not JSON."""
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text[:20]} is not a JSON number")
    return number


_DECODER = json.JSONDecoder(parse_constant=_finite, parse_float=_finite)


def _has_too_many_values(text: bytes) -> bool:
    """Estimate without parsing: each value follows a `{`, `[` or `,` outside all strings."""
    # Once the escaped quotes are gone, every second piece between quotes is outside a string.
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 2 * MAX_VALUES:
        return True
    structure = b"".join(unescaped.split(b'"')[::2])
    return sum(map(structure.count, b"{[,")) > MAX_VALUES


def parse_json(text: bytes, decoder: json.JSONDecoder = _DECODER) -> Any:
    """Return the parsed value. Raise ValueError, of which JsonTooComplex is one kind."""
    # A value takes at least a byte, so a short text needs no count.
    if len(text) > MAX_VALUES and _has_too_many_values(text):
        raise JsonTooComplex(f"JSON with more than {MAX_VALUES:,} values")
    try:
        return decoder.decode(text.decode(errors="replace"))
    except RecursionError:
        raise JsonTooComplex("JSON nested too deeply") from None
