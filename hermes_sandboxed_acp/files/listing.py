"""Puts a few file names into one line of a message."""

from collections.abc import Collection

from ..report import escaping

_MAX_NAME = 120


def listing(paths: Collection[str], most: int) -> str:
    """The first `most` of `paths`, and a count of the rest.

    The agent may have chosen the names, so each is escaped and cut short.

    >>> listing(["b", "a", "c"], 2)
    'a, b and 1 more'
    """
    shown = ", ".join(escaping.line(path)[:_MAX_NAME] for path in sorted(paths)[:most])
    return shown + (f" and {len(paths) - most} more" if len(paths) > most else "")
