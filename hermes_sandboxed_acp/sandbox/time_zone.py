"""Finds the host's time zone, in the form that programs in the container understand.

That form is a name, such as Pacific/Auckland. Node and Java bring their own rules and take nothing
else, so a zone that the host knows only as a file is traced back to its name.
"""

import os
import re
import zoneinfo
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_LOCAL_TIME, _LOCAL_NAME = Path("/etc/localtime"), Path("/etc/timezone")
_NAME = re.compile(r"[\w+-]+(/[\w+-]+)*", re.ASCII)
_NAME_IN_PATH = re.compile(r".*/zoneinfo[^/]*/(?:posix/|right/)?(.+)")
_MAX_FILE = 256 << 10


class Zone(NamedTuple):
    tz: str  # The value for TZ: a name, or else a POSIX rule such as `NZST-12NZDT,M9.5.0,M4.1.0/3`.
    rules: bytes = b""  # The file of that name, for an image that lacks it.


def find_zone(tz: str | None) -> Zone | None:
    """The zone that the C library would choose, given this TZ. None leaves the image's UTC."""
    value = (str(_LOCAL_TIME) if tz is None else tz).removeprefix(":")
    if value.startswith("/"):
        return _zone_of_file(Path(value))
    return Zone(value, _rules_named(value)) if value else None


def _zone_of_file(file: Path) -> Zone | None:
    rules = _read_rules(file)
    if not rules or _present_rule(rules) == "UTC0":
        return None
    for name in _stated_names(file):
        # A copy outlives the updates of the database, so only its present rule need agree.
        if _present_rule(_rules_named(name)) == _present_rule(rules):
            return Zone(name, rules)
    for name in _listed_names():
        if _rules_named(name) == rules:
            return Zone(name, rules)
    return Zone(_present_rule(rules))


def _stated_names(file: Path) -> Iterator[str]:
    """What the file's link and /etc/timezone call the zone. Either may be out of date."""
    if match := _NAME_IN_PATH.fullmatch(os.path.realpath(file)):
        yield match[1]
    yield _read(_LOCAL_NAME).decode("latin-1").strip()


def _listed_names() -> Iterator[str]:
    """The zones of the world's places, and then those that are only an offset."""
    for folder in zoneinfo.TZPATH:
        table = _read(Path(folder, "zone.tab")).decode("latin-1")
        yield from re.findall(r"(?m)^\w\w\t\S+\t(\S+)", table)
    yield from (f"Etc/GMT{hours:+}" for hours in range(-14, 13))


def _rules_named(name: str) -> bytes:
    folders = zoneinfo.TZPATH if _NAME.fullmatch(name) else ()
    return next(filter(None, (_read_rules(Path(folder, name)) for folder in folders)), b"")


def _present_rule(rules: bytes) -> str:
    """A zone file ends in a line with the POSIX rule for the times after its last entry."""
    return rules.removesuffix(b"\n").rpartition(b"\n")[2].decode("latin-1")


def _read_rules(file: Path) -> bytes:
    """Nothing unless it is a zone file with a rule, so that TZ cannot bring another file in."""
    content = _read(file)
    usable = content.startswith(b"TZif") and _present_rule(content).isprintable()
    return content if usable else b""


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(_MAX_FILE)
    except OSError:
        return b""
