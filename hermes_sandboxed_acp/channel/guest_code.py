"""The text of the programs in `guest/`, which are sent into the container to be run there."""

import functools
import re
from pathlib import Path

_GUEST = Path(__file__).parent.parent / "guest"

SUPERVISOR_MODULES = (
    "protocol",
    "loop",
    "streams",
    "listeners",
    "resolver",
    "dialling",
    "isolation",
    "processes",
    "mounts",
    "home",
    "commands",
    "main",
)

_OWN_IMPORT = re.compile(r"^from (?:\.+\w+|__future__) import (?:\([^)]*\)|.*)\n", re.MULTILINE)


@functools.cache
def guest_source(filename: str) -> str:
    """`bundled_files` may name a program with the prefix `inside_`, as released profiles do."""
    return (_GUEST / filename.removeprefix("inside_")).read_text("utf-8")


@functools.cache
def joined_source(*filenames: str) -> str:
    """Several modules as one program, since the container has nowhere to import them from.

    In one namespace, `from .loop import watch` is not needed, so such lines are dropped. Each
    module must come after those that it imports from.
    """
    joined = "".join(map(guest_source, filenames))
    return "from __future__ import annotations\n" + _OWN_IMPORT.sub("", joined)


def supervisor_source() -> bytes:
    modules = (f"supervisor/{name}.py" for name in SUPERVISOR_MODULES)
    return joined_source("interfaces.py", *modules).encode()
