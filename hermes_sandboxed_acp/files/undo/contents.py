"""Gives back the contents that a record names, from the store or from git."""

from collections.abc import Iterable

from ..changes.edits import Entry
from ..copy.content_store import ContentStore
from .held_by_git import HeldByGit
from .record import Record
from .store import Store


def fetch(
    record: Record, store: Store, entries: Iterable[Entry | None], into: ContentStore
) -> None:
    """What is lost or altered is left out, so the caller looks for each digest in `into`."""
    blobs = {}
    for entry in entries:
        if not (entry and entry.digest) or entry.digest in into:
            continue
        if (content := store.read(entry.digest)) is not None:
            into.add([content])
        elif entry.digest in record.in_git:
            blobs[record.in_git[entry.digest]] = entry.size
    for content in HeldByGit(record.root, store, record.packs).read(blobs):
        into.add([content])
