"""Finds the review that a command means, and clears away ignored output that nobody asked for."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from ...errors import UsageError
from . import review_store
from .refusal import ignored_advice
from .review_store import Review

# Once nothing else of a review waits, its ignored files are kept this long, and for this many
# reviews of one workspace.
IGNORED_DAYS = 7
_IGNORED_REVIEWS = 3


class NoReview(UsageError):
    def __init__(self, message: str, remedy: str) -> None:
        super().__init__("no_review", message, remedy)


def find(run: str | None, folder: Path, *, ignored: bool = False) -> Review:
    """The review that a run took part in, or else the latest of `folder` or of one above it.

    With `ignored`, a review that has nothing but ignored files counts too.
    """
    return _latest(folder, ignored) if run is None else _of_run(run, ignored)


@contextlib.contextmanager
def claimed(found: Review, *, ignored: bool = False) -> Iterator[Review]:
    """The review as it is now, under its workspace's lock.

    It was found without the lock. Since then its conversation may have added to it, or another
    command may have applied or discarded it, and only one of the two may report success.
    """
    with review_store.locked(found.root):
        review = review_store.load(found.root, found.key)
        if not _counts(review, ignored):
            message = f"The review of {found.name} was applied or discarded by another command."
            raise NoReview(message, "`acp-sandbox reviews` lists what is pending.")
        yield review


def drop_old_ignored_files() -> None:
    """The caller must hold no workspace's lock."""
    newer: dict[Path, int] = {}
    for old in reversed(review_store.survey().reviews):
        if old.waits:
            continue
        newer[old.root] = newer.get(old.root, 0) + 1
        if newer[old.root] > _IGNORED_REVIEWS or old.updated < time.time() - IGNORED_DAYS * 86400:
            with review_store.locked(old.root):
                if review_store.load(old.root, old.key).updated == old.updated:
                    old.remove()


def _counts(review: Review, ignored: bool) -> bool:
    return review.waits or (ignored and bool(review.ignored))


def _latest(folder: Path, ignored: bool) -> Review:
    remedy = "Make one with `acp-sandbox run --mode review`, or see `acp-sandbox reviews --all`."
    for root in (folder, *folder.parents):
        reviews, damaged = review_store.survey(root)
        if damaged:  # It may be the latest, and another must not be taken in its place.
            raise damaged[0]
        if found := [review for review in reviews if _counts(review, ignored)]:
            return found[-1]
        remedy = ignored_advice(reviews[-1]) if reviews else remedy
    raise NoReview(f"No review is pending for {folder}.", remedy)


def _of_run(run: str, ignored: bool) -> Review:
    reviews, damaged = review_store.survey()
    named = [one for one in reviews if run and any(name.startswith(run) for name in one.runs)]
    found = [review for review in named if _counts(review, ignored)]
    if len(found) == 1:
        return found[0]
    if found:
        message = f"More than one review begins with {run!r}."
        raise UsageError("no_review", message, f"Name one of: {_names(found)}.")
    if named:
        remedy = ignored_advice(named[-1])
    elif damaged:
        remedy = f"It may be one that cannot be read. {damaged[0].message}"
    elif waiting := [review for review in reviews if review.waits]:
        remedy = f"Pending: {_names(waiting)}."
    else:
        remedy = "It changed nothing, or was applied or discarded."
    raise NoReview(f"No review is pending for the run {run!r}.", remedy)


def _names(reviews: list[Review]) -> str:
    return ", ".join(review.name for review in reviews[-10:])
