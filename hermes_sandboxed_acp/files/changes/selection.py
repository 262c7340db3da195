"""Chooses the part of a review that `apply` writes and `diff` shows. The rest stays pending."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...errors import UsageError
from ...policy.files.paths import within
from .edits import FOLDER, Edit, Read, parents
from .last_copy import departing, held_back, stranded_by_choice
from .patch_writer import edited_moves
from .refusal import HalfOfAMove
from .review_store import Review


@dataclass(frozen=True)
class Wanted:
    """What the user asks of a review."""

    # These are files or folders, relative to the workspace. With none, all of it is meant.
    paths: Collection[str] = ()
    ignored: bool = False
    allow_loss: bool = False

    def covers(self, path: str) -> bool:
        return not self.paths or "" in self.paths or within(path, self.paths) is not None


EVERYTHING = Wanted()


class Selection(NamedTuple):
    edits: dict[str, Edit]
    held: dict[str, Edit]  # These were asked for, but may take a last copy.


def select(review: Review, wanted: Wanted, read: Read) -> Selection:
    edits = dict(review.edits)
    if wanted.ignored:
        edits = {path: Edit(None, entry) for path, entry in review.ignored.items()} | edits
    chosen = _at_paths(review, edits, wanted) if wanted.paths else edits
    if wanted.allow_loss:
        return Selection(chosen, {})
    if wanted.paths:
        # The other half would stay pending, and a later `discard` would take the only copy.
        HalfOfAMove.check(half_moves(review, edits, chosen, read))
    waiting = held_back(replace(review, edits=chosen), read)
    held = {path: edit for path, edit in chosen.items() if path in waiting}
    return Selection({path: edit for path, edit in chosen.items() if path not in held}, held)


def half_moves(
    review: Review, edits: dict[str, Edit], chosen: dict[str, Edit], read: Read
) -> dict[str, str]:
    """The `chosen` edits whose old content lives on only in the rest of the review, and where."""
    targets = stranded_by_choice(edits, chosen)
    if any(edit.change == "deleted" for edit in chosen.values()):
        moves = edited_moves(review.root, edits, read).items()
        targets |= {old: new for old, new in moves if old in chosen and new not in chosen}
    reasons = {old: f"it was moved to {new}" for old, new in targets.items()}
    if review.git:
        from .commits import saved_by_agent

        leaving = {p: e.before for p, e in chosen.items() if e.before and departing(e, read)}
        saved = saved_by_agent(review, leaving) if leaving else ()
        reasons |= dict.fromkeys(saved, "your version is only in the agent's commits or stash")
    return reasons


def _at_paths(review: Review, edits: dict[str, Edit], wanted: Wanted) -> dict[str, Edit]:
    chosen = {path: edit for path, edit in edits.items() if wanted.covers(path)}
    above = {parent for path in chosen for parent in parents(path)}
    for path in wanted.paths:
        if not (path in chosen or path in above or (chosen and not path)):
            is_ignored = any(within(other, [path]) is not None for other in review.ignored)
            remedy = "Git ignores it, so add --ignored." if is_ignored else ""
            message = f"No pending change matches {path or '.'!r}."
            raise UsageError("no_such_change", message, remedy)
    # A new file needs its new folders, and one of those may take the place of a file.
    needed = {parent for path, edit in chosen.items() if edit.after for parent in parents(path)}
    return chosen | {
        path: edits[path] for path in needed & edits.keys() if edits[path].after == FOLDER
    }
