"""Reads the body of a model request, in such a way that the vendor cannot read it differently.

A filter is worthless if it sees one document and the server another. So whatever two parsers are
known to disagree about is an error here: bytes after the compressed stream, text that is not
UTF-8, a key that appears twice. Every function raises ValueError with a cause that quotes nothing
of the body.
"""

import importlib
import json
import math
import sys
import zlib
from typing import Any

from ..bounded_json import JsonTooComplex, parse_json

# The limit holds both as sent and after decompression. It leaves room for inline images and PDFs.
MAX_BODY = 64 << 20

# These values of zlib's `wbits` select the gzip and the zlib container.
_ZLIB_CONTAINERS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


# The time to read or write a number grows with the square of its length. No double needs more.
_MAX_NUMBER = 400


class _Unsupported(ValueError):
    """Valid JSON that we refuse. The message names what it holds."""


def read_json_object(body: bytes, encoding: str) -> dict[str, Any]:
    """The JSON object in a body that was sent with this Content-Encoding."""
    content = body if len(body) > MAX_BODY else _decompress(body, encoding)
    if len(content) > MAX_BODY:
        raise ValueError(f"it is larger than {MAX_BODY >> 20} MiB")
    try:
        content.decode()  # `parse_json` would replace invalid UTF-8 instead of refusing it.
        decoder = json.JSONDecoder(
            object_pairs_hook=_object_without_repeats,
            parse_int=_integer,
            parse_float=_finite_float,
            parse_constant=_finite_float,
        )
        document = parse_json(content, decoder)
    except (_Unsupported, JsonTooComplex) as error:
        raise ValueError(f"it holds {error}") from None
    except ValueError:
        raise ValueError("it is not plain JSON in UTF-8") from None
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    return document


def _decompress(body: bytes, encoding: str) -> bytes:
    """Stops one byte past MAX_BODY, so that a small body cannot fill the host's memory."""
    if encoding in ("", "identity"):
        return body
    if encoding in _ZLIB_CONTAINERS:
        decompressor, damaged = zlib.decompressobj(_ZLIB_CONTAINERS[encoding]), zlib.error
    elif encoding == "zstd":
        zstd = importlib.import_module(_ZSTD_MODULE)
        decompressor, damaged = zstd.ZstdDecompressor(), zstd.ZstdError
    else:
        raise ValueError("its Content-Encoding is not one of gzip, deflate and zstd")
    try:
        content = decompressor.decompress(body, MAX_BODY + 1)
    except damaged:
        raise ValueError(f"it is not valid {encoding}") from None
    if len(content) <= MAX_BODY and (decompressor.unused_data or not decompressor.eof):
        raise ValueError(f"it is not exactly one {encoding} stream")
    return content


def _short(number: str) -> str:
    if len(number) > _MAX_NUMBER:
        raise _Unsupported(f"a number of more than {_MAX_NUMBER} characters")
    return number


def _integer(number: str) -> int:
    return int(_short(number))


def _finite_float(number: str) -> float:
    """Python reads `NaN` and `1e999`, but would write them back as text that is not JSON."""
    value = float(_short(number))
    if not math.isfinite(value):
        raise ValueError("not a JSON number")
    return value


def _object_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of a repeated key, Python keeps the last value; other parsers keep the first, or both."""
    members = dict(pairs)
    if len(members) != len(pairs):
        raise _Unsupported("a JSON key twice")
    return members
