"""Deals with the files that a switch of branches in a copy has moved in the index only.

The agent cannot change a hidden file, nor a protected one in direct mode, so no review has an edit
for it. It is updated here under the rules of a mounted folder: only if it is clean, and only to a
version from the user's own history (G4, G6).

This is a step of `apply`, before the review is removed. So it is also made when a review that had
to wait is applied later, and when a second `apply` finishes one that was killed.
"""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...records import Change
from .. import nofollow
from ..git.private_guarded import move_files
from ..git.private_versions import users_own
from ..git.reading import read_host
from ..git.update import GitUpdate
from ..listing import listing
from .checkouts import dotgit_of, repository_of
from .edits import MAX_FILE_BYTES, Edit, Entry, digest_of, file_entry
from .review_store import Review
from .rules import ChangeRules, is_in_staying_folder

if TYPE_CHECKING:
    from .apply import Recorder

_MOST_NAMED = 10


class Followed(NamedTuple):
    changes: Sequence[Change] = ()
    notices: Sequence[str] = ()


def follow_index(
    rules: ChangeRules, review: Review, checkout: str, made: GitUpdate, recorder: "Recorder | None"
) -> Followed:
    """`made` is what has just been done to the repository of `checkout`."""
    scanner, root, prefix = rules.scanner, rules.root, f"{checkout}/".lstrip("/")
    behind = {prefix + name for name in made.index if _is_left_behind(rules, review, prefix + name)}
    # Only for these is it noted which versions an agent has committed.
    guarded = {path for path in behind if scanner.hidden_rule(path) or scanner.protected_rule(path)}
    changes: list[Change] = []
    if moves := {name: pair for name, pair in made.index.items() if prefix + name in guarded}:
        repository = repository_of(root, checkout)
        base = read_host(root, repository, with_index=False).after(made.reversed())
        allowed = users_own(root, repository, base, made, moves)
        # Undo never stores a hidden file.
        recorded = [prefix + n for n in allowed if recorder and not scanner.hidden_rule(prefix + n)]
        contents: dict[str, bytes] = {}
        before = _read(root, recorded, contents)
        changes = move_files(scanner, dotgit_of(checkout), allowed)
        after = _read(root, recorded, contents)
        edits = {p: Edit(before[p], after[p]) for p in recorded if before[p] != after[p]}
        if recorder and edits:
            recorder.before_writing(edits, lambda digest: [contents[digest]])
            recorder.after_writing(edits)
    if left := behind - {change.path for change in changes}:
        said = "Git now has another version of these files, and yours were left as they are"
        return Followed(changes, [f"{said}: {listing(left, _MOST_NAMED)}."])
    return Followed(changes)


def _is_left_behind(rules: ChangeRules, review: Review, path: str) -> bool:
    if path in review.edits:
        return False
    is_absent = rules.stays(path, False) or is_in_staying_folder(path)
    is_frozen = review.direct and rules.scanner.protected_rule(path)
    return bool(is_absent or is_frozen or rules.scanner.hidden_rule(path))


def _read(
    root: Path, paths: Collection[str], contents: dict[str, bytes]
) -> dict[str, Entry | None]:
    """The entry of each plain file. Its bytes are added to `contents`, by their digest."""
    entries: dict[str, Entry | None] = dict.fromkeys(paths)
    for path in paths:
        status = nofollow.status(root / path)
        if status and (content := nofollow.read_file(root / path, MAX_FILE_BYTES)) is not None:
            contents[digest := digest_of(content)] = content
            entries[path] = file_entry(status.st_mode, digest, len(content))
    return entries
