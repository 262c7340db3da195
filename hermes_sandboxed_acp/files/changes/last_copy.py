"""Decides which edits of a review must wait, because they would take the last copy of a file.

An agent that runs `cat part* > all && rm part*` has lost nothing. But if `all` is refused and the
deletions are applied, the user has neither. We cannot tell what a refused file was made from, so
while a review lacks any new content, an edit goes ahead only if the old bytes provably survive it.

    the edit                                   while content is missing
    creates a file or a folder                 goes ahead
    only adds to a file, or changes its mode   goes ahead
    deletes or replaces a file                 goes ahead if the same content arrives elsewhere
    needs a waiting edit out of its way        waits with it

Direct mode on a copy, `apply`, `diff` and the GitHub action all ask `held_back`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from .edits import FOLDER, MAX_FILE_BYTES, Edit, Read, has_content, parents
from .review_store import Review


def held_back(review: Review, read: Read) -> set[str]:
    """The paths whose edits may be made only with `apply --allow-loss`."""
    edits = review.edits
    doubted = edits.keys() if review.lacks_content else review.doubted_deletions & edits.keys()
    return _without_a_copy(edits, doubted, read) if doubted else set()


def stranded_by_choice(edits: Mapping[str, Edit], chosen: Mapping[str, Edit]) -> dict[str, str]:
    """The chosen edits that are one half of a move, each with the path of the half left out."""
    left_out = {_arriving(edit): path for path, edit in edits.items() if path not in chosen}
    arrivals = Counter(map(_arriving, chosen.values()))
    stranded = {}
    for path, edit in sorted(chosen.items()):
        before, after = edit.before, edit.after
        if not (before and before.size) or (after and after.digest == before.digest):
            continue
        if arrivals[before.digest]:
            arrivals[before.digest] -= 1
        elif before.digest in left_out:
            stranded[path] = left_out[before.digest]
    return stranded


def _without_a_copy(edits: Mapping[str, Edit], doubted: Collection[str], read: Read) -> set[str]:
    """Holding one edit back can strand another, so this repeats until nothing more is held.

    After `mv b c; mv a b` with `c` refused, the overwrite of `b` waits, since the old `b` arrives
    nowhere. Then `a` no longer arrives at `b`, and its deletion waits too.
    """
    # Each arrival of a content pays for one departure of it, so a file with twins is still missed.
    arrivals = Counter(filter(None, map(_arriving, edits.values())))
    departures: dict[str, list[str]] = defaultdict(list)
    for path in sorted(doubted):
        if digest := departing(edits[path], read):
            departures[digest].append(path)
    children: dict[str, list[str]] = defaultdict(list)
    for path in edits:
        children[path.rpartition("/")[0]].append(path)

    held: set[str] = set()
    stranded: list[str] = []

    def strand_unpaid(digest: str) -> None:
        while len(departures[digest]) > arrivals[digest]:
            stranded.append(departures[digest].pop())

    for digest in list(departures):
        strand_unpaid(digest)
    while stranded:
        path = stranded.pop()
        if path in held:
            continue
        held.add(path)
        if digest := _arriving(edits[path]):
            arrivals[digest] -= 1
            strand_unpaid(digest)
        if edits[path].after == FOLDER:  # Nothing can be put into a folder that is not made.
            stranded += children[path]
        # A folder cannot be removed or replaced while something stays in it.
        stranded += (p for p in parents(path) if p in edits and edits[p].before == FOLDER)
    return held


def _arriving(edit: Edit) -> str:
    """The digest of the content that the edit brings to its path, if any."""
    if edit.after is None or (edit.before and edit.before.digest == edit.after.digest):
        return ""
    return edit.after.digest


def departing(edit: Edit, read: Read) -> str:
    """The digest of the content that the edit takes from its path, if any."""
    before, after = edit.before, edit.after
    if before is None or not has_content(before) or (after and after.digest == before.digest):
        return ""
    comparable = after and before.kind == after.kind == "file"
    if after and comparable and before.size <= after.size <= MAX_FILE_BYTES:
        return "" if _only_adds(read(before.digest), read(after.digest)) else before.digest
    return before.digest


def _only_adds(old: bytes, new: bytes) -> bool:
    """Whether `new` holds all of `old`: in one piece, or line by line in the same order."""
    if old in new:
        return True
    # `in` consumes an iterator up to the match, so each line is looked for after the previous one.
    remaining = iter(new.splitlines(keepends=True))
    return all(line in remaining for line in old.splitlines(keepends=True))
