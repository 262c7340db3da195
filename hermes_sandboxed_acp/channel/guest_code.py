"""The text of the programs in `guest/`, which are sent into the container and never imported."""

import functools
from pathlib import Path

_GUEST = Path(__file__).parent.parent / "guest"


@functools.cache
def guest_source(filename: str) -> str:
    """`bundled_files` may name a program with the prefix `inside_`, as released profiles do."""
    return (_GUEST / filename.removeprefix("inside_")).read_text("utf-8")
