"""The text of the programs in `guest/`, which are sent into the container to be run there."""

import functools
import re
from pathlib import Path

_GUEST = Path(__file__).parent.parent / "guest"

# Each module comes after those that it imports from.
SUPERVISOR_MODULES = (
    "protocol",
    "loop",
    "streams",
    "listeners",
    "isolation",
    "processes",
    "mounts",
    "commands",
    "main",
)

_OWN_IMPORT = re.compile(r"^from (?:\.\w+|__future__) import (?:\([^)]*\)|.*)\n", re.MULTILINE)


@functools.cache
def guest_source(filename: str) -> str:
    """`bundled_files` may name a program with the prefix `inside_`, as released profiles do."""
    return (_GUEST / filename.removeprefix("inside_")).read_text("utf-8")


@functools.cache
def supervisor_source() -> bytes:
    """The supervisor's modules as one program, since the container has nowhere to import from.

    In one namespace, `from .loop import watch` is not needed, so such lines are dropped.
    """
    joined = "".join(guest_source(f"supervisor/{name}.py") for name in SUPERVISOR_MODULES)
    return ("from __future__ import annotations\n" + _OWN_IMPORT.sub("", joined)).encode()
