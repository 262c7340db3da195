"""Parsers for single values as people type them. Each raises ValueError with the cause."""

import math
import re
import shlex
from collections.abc import Callable
from dataclasses import field
from typing import Any, Literal

Parser = Callable[[Any], Any]
Merge = Literal["replace", "add", "map", "by_env"]

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", re.IGNORECASE)
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def scalar(parse: Parser, default: Any = None) -> Any:
    """A key whose later value replaces the earlier one."""
    return field(default=default, metadata={"parse": parse, "merge": "replace"})


def additive(parse: Parser) -> Any:
    """A policy list: the layers add up."""
    return field(default=(), metadata={"parse": list_of(parse), "merge": "add"})


def mapping(parse_key: Parser, parse_value: Parser) -> Any:
    """A map: the layers merge by key."""

    def parse(value: Any) -> dict[Any, Any]:
        if not isinstance(value, dict):
            raise ValueError("expected `name: value` pairs")
        return {parse_key(key): parse_value(item) for key, item in value.items()}

    return field(default_factory=dict, metadata={"parse": parse, "merge": "map"})


def section(schema: type) -> Any:
    """A nested block of keys."""
    return field(default_factory=schema, metadata={"section": schema})


def group(schema: type) -> Any:
    """Keys that belong together in the code, and are written without a block of their own."""
    return field(default_factory=schema, metadata={"group": schema})


def list_of(parse: Parser) -> Parser:
    return lambda value: tuple(
        parse(item) for item in (value if isinstance(value, list | tuple) else [value])
    )


def anything(value: Any) -> Any:
    return value


def text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        raise ValueError(
            f"expected text, not {'nothing' if value is None else f'a {type(value).__name__}'}"
        )
    if "\0" in str(value):
        raise ValueError("text cannot hold a NUL character")
    return str(value)


def boolean(value: Any) -> bool:
    word = text(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"expected true or false, not {value!r}")
    return word in ("true", "yes", "on", "1")


def choice(*words: str) -> Parser:
    def parse(value: Any) -> str:
        word = text(value).strip().lower()
        word = "off" if word in ("false", "no") else word
        if word not in words:
            raise ValueError(f"expected one of {', '.join(words)}, not {value!r}")
        return word

    return parse


def number(value: Any) -> float:
    try:
        amount = float(text(value))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise ValueError(f"expected a number, zero or more, not {value!r}")
    return amount


def positive(value: Any) -> float:
    if not (amount := number(value)):
        raise ValueError("expected a number above zero")
    return amount


def count(value: Any) -> int:
    if not (amount := positive(value)).is_integer():
        raise ValueError(f"expected a whole number, not {value!r}")
    return int(amount)


def size(value: Any) -> int:
    """Bytes, with binary units as Docker reads them."""
    if not (match := _SIZE.fullmatch(text(value).strip())):
        raise ValueError(f"expected a size such as 512m or 4g, not {value!r}")
    return int(float(match[1]) * (1 << 10 * " kmgt".index((match[2] or " ").lower())))


def words(value: Any) -> tuple[str, ...]:
    """A command line: a list, or one string split as a shell would."""
    return tuple(shlex.split(value)) if isinstance(value, str) else tuple(list_of(text)(value))


def variable(value: Any) -> str:
    if not _VARIABLE.fullmatch(name := text(value).strip()):
        raise ValueError("expected the name of an environment variable, such as EXAMPLE_API_KEY")
    return name


def relative_path(value: Any) -> str:
    path = text(value).removeprefix("~/").rstrip("/")
    if not path or path.startswith("/") or ".." in path.split("/"):
        raise ValueError(f"expected a relative path without `..`, not {value!r}")
    return path
