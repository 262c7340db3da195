"""Tells of a stand-in for a secret that the agent has written to a file.

An agent that reads a file over ACP takes `[REDACTED:…]` for its text, and may copy it to another
file. Nothing can put the secret back there, so both the user and the agent must hear of it.
"""

from collections.abc import Callable, Collection, Iterable
from itertools import islice

from ..policy.secrets.redaction import has_stand_in
from ..report.reporter import Reporter
from .listing import listing

MAX_BYTES = 1 << 20  # A model does not write a larger file by itself.

_MOST_SEARCHED = 2000
_MOST_NAMED = 5


def tell_of_stray_masks(
    reporter: Reporter, written: Iterable[str], read: Callable[[str], bytes | None]
) -> None:
    """`read` gives the content of one of the files, or None if it is over MAX_BYTES."""
    if not reporter.redactor.has_masked:
        return
    found = [
        path
        for path in islice(written, _MOST_SEARCHED)
        if has_stand_in((read(path) or b"").decode("latin-1"))
    ]
    if found:
        reporter.tell_agent(tell_of_masks_in(reporter, found))


def tell_of_masks_in(reporter: Reporter, paths: Collection[str]) -> str:
    """Tells the user, and returns the same words for the agent."""
    said = (
        f"A [REDACTED:…] mask was written to {listing(paths, _MOST_NAMED)}. The value that it "
        "stands for is put back only in the file that it was read from: write one in its place."
    )
    reporter.tell(said, topic="copied masks")
    return said
