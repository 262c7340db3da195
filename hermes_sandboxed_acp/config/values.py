"""The ways to declare a key, and the parsers for single values as people type them.

`scalar`, `additive`, `mapping`, `section` and `group` each make a dataclass field, whose metadata
`layers.py` reads. A parser gets a value from YAML, a flag or a variable, where scalars are text. It
raises ValueError with the cause, to which the caller adds the file and the key.
"""

import math
import re
import shlex
from collections.abc import Callable
from dataclasses import field
from typing import Any, Literal

Parser = Callable[[Any], Any]
Merge = Literal["replace", "add", "map", "by_env"]

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", re.IGNORECASE)
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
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
    """A parser for a list. One value alone counts as a list of one."""
    return lambda value: tuple(
        parse(item) for item in (value if isinstance(value, list | tuple) else [value])
    )


def anything(value: Any) -> Any:
    return value


def text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        found = "nothing" if value is None else f"a {type(value).__name__}"
        raise ValueError(f"expected text, not {found}")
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
        # A YAML 1.1 library that saves the file again turns `off` into `false`.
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
    """Bytes, with binary units as Docker reads them: `4g`, `4GB` and `4096 MiB` are the same."""
    match = _SIZE.fullmatch(text(value).strip())
    if not match:
        raise ValueError(f"expected a size such as 512m or 4g, not {value!r}")
    amount, unit = float(match[1]), (match[2] or "").lower()
    return int(amount * _UNITS[unit])


def words(value: Any) -> tuple[str, ...]:
    """A command line: a list, or one string split as a shell would."""
    if not isinstance(value, str):
        return tuple(list_of(text)(value))
    if "\N{NO-BREAK SPACE}" in value:
        # It looks like a space, but a shell does not split there.
        raise ValueError("it holds no-break spaces; retype them as plain spaces")
    return tuple(shlex.split(value))


def variable(value: Any) -> str:
    if not _VARIABLE.fullmatch(name := text(value).strip()):
        raise ValueError("expected the name of an environment variable, such as EXAMPLE_API_KEY")
    return name


def relative_path(value: Any) -> str:
    """A path that cannot leave the folder to which it is joined."""
    path = text(value).removeprefix("~/").rstrip("/")
    if not path or path.startswith("/") or ".." in path.split("/"):
        raise ValueError(f"expected a relative path without `..`, not {value!r}")
    return path
