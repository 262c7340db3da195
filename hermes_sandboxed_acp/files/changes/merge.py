"""Joins the changes of an earlier turn and a later one, so that no flag is lost.

Turns are joined whenever one report has to cover several: two editor sessions overlap, a
background process writes between turns, or a review grows over a conversation. If the later entry
simply won, an agent could add a `postinstall` script and then hide it behind a harmless edit of
the same `package.json`.

There are two records of a change. A `Change` is a line of the report, and an `Edit` also knows the
contents. Both take their flag from `join_reasons`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from ...records import Change

if TYPE_CHECKING:
    from .edits import Edit

_SEPARATOR = "; "


def join_reasons(*reasons: str) -> str:
    """Every distinct reason, in order. It is empty only if all of them are."""
    parts = [part for reason in reasons for part in reason.split(_SEPARATOR) if part]
    return _SEPARATOR.join(dict.fromkeys(parts))


def merge_changes(earlier: Iterable[Change], later: Iterable[Change]) -> list[Change]:
    """Two reports as one, sorted by path.

    earlier             later       together
    created             modified    created
    deleted             created     modified
    created             deleted     (nothing)
    created, flagged    deleted     deleted, flagged: the host may have run it meanwhile
    """
    merged: dict[str, Change] = {}
    for change in (*earlier, *later):
        first = merged.pop(change.path, None)
        both = _one_after_the_other(first, change) if first else change
        if both:
            merged[change.path] = both
    return [merged[path] for path in sorted(merged)]


def merge_edits(
    earlier: Mapping[str, "Edit"],
    later: Mapping[str, "Edit"],
    classify: Callable[[Mapping[str, "Edit"]], Mapping[str, str]],
) -> dict[str, "Edit"]:
    """Two sets of edits as one, each from its first `before` to its last `after`.

    `classify` gives the reasons for the edits that `later` touches, once they are joined. An edit
    that `later` wholly undoes is dropped with its flag, because it never reaches the host.
    """
    merged = dict(earlier)
    joined: dict[str, Edit] = {}
    for path, edit in later.items():
        first = merged.pop(path, edit)
        if first.before != edit.after:
            reason = join_reasons(first.host_executable, edit.host_executable)
            joined[path] = replace(edit, before=first.before, host_executable=reason)
    reasons = classify(joined)
    for path, edit in joined.items():
        reason = join_reasons(edit.host_executable, reasons.get(path, ""))
        merged[path] = replace(edit, host_executable=reason)
    return merged


def _one_after_the_other(first: Change, second: Change) -> Change | None:
    flagged = first.host_executable or second.host_executable
    both = Change(first.path, "modified", flagged, join_reasons(first.reason, second.reason))
    if second.change == "deleted":
        left_no_trace = first.change == "created" and not flagged
        return None if left_no_trace else replace(both, change="deleted")
    return replace(both, change="created") if first.change == "created" else both
