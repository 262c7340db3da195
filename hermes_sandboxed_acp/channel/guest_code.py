"""The text of the programs in `guest/`, which are sent into the container to be run there."""

import functools
import marshal
import re
import sys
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


@functools.cache
def supervisor_message() -> bytes:
    """What `bootstrap_command` reads: a length, and the supervisor both as text and compiled.

    The compiled form saves a third of its start, where the image has the same Python as we do.
    """
    source = supervisor_source()
    is_released = sys.version_info.releaselevel == "final"
    python = sys.implementation.cache_tag if is_released else ""
    code = marshal.dumps(compile(source, "<supervisor>", "exec", dont_inherit=True, optimize=0))
    message = marshal.dumps((python, code, source), 2)  # Every Python 3 reads this version.
    return len(message).to_bytes(4, "big") + message
