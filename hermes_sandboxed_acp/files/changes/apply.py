"""The one way by which a review reaches the user's folder.

Every check runs before the first write, and a single fault refuses the whole. The checks run here
even if the collector made them already, because a review may come from a patch, and the user's
folder and config may have changed since.

The files are written first, and then the refs are moved. Both steps can be repeated, and the review
is removed last, so after a kill the same command finishes the job.
"""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from ...errors import SandboxError
from ...policy.secrets.redaction import Redactor
from ...records import Change, RefChange
from ...report.waits import waiting
from ..git.update import GitUpdate
from .atomic_write import write_edits
from .credentials import adds_credential
from .edits import HOLDS_CREDENTIAL, Chunks, Edit, path_fault, reader
from .plan import Plan
from .refusal import HostExecutable, Refusal
from .review_store import Review
from .rules import ChangeRules
from .selection import EVERYTHING, Wanted, select


class Applied(NamedTuple):
    written: Mapping[str, Edit] = {}
    held: Mapping[str, Edit] = {}  # These would have taken a last copy, and are still pending.
    refs: Sequence[RefChange] = ()
    brought_along: Sequence[Change] = ()  # These hidden or protected files followed a switch.
    notices: Sequence[str] = ()  # These say what arrived in another way than the agent left it.
    conflicts: Sequence[str] = ()  # These files were written with conflict markers.


class Recorder(Protocol):
    """Is told of each write before and after it is made, so that it can be undone."""

    def before_writing(self, edits: Mapping[str, Edit], chunks: Chunks) -> None: ...
    def after_writing(self, written: Mapping[str, Edit]) -> None: ...
    def before_ref_update(self, dotgit: str, update: GitUpdate, pack: Path | None) -> None: ...
    def after_ref_update(self, dotgit: str, made: GitUpdate) -> None: ...


@waiting("Checking the review")
def apply_review(
    rules: ChangeRules,
    review: Review,
    redactor: Redactor,
    *,
    allow_executable: bool,
    wanted: Wanted = EVERYTHING,
    three_way: bool = False,
    keep_refusals: bool = False,
    unstored: Chunks | None = None,
    recorder: Recorder | None = None,
) -> Applied:
    """Writes what is wanted of the review, and removes the review unless a part of it has to wait.

    The caller holds the workspace's lock. `unstored` gives the contents of a review that is not on
    disk yet. With `keep_refusals`, the record of what was refused outlasts a complete `apply`.
    """
    chunks = unstored or review.chunks
    edits, held = select(review, wanted, reader(chunks))
    # Commits cannot be split by path, and the index would not fit files that are held back.
    with_git = bool(review.git) and not (wanted.paths or held)

    rules.scan()
    # A file that a killed `apply` wrote may count as hidden by now, and must not block the second
    # attempt. The plan's check for conflicts still guards the user's own hidden files.
    fault = path_fault if review.begun else rules.fault
    Refusal.check({path: fault(path) for path in edits})
    merged: Mapping[str, Edit] = {}
    if three_way:
        from .three_way import merge_with_users_edits

        merged, conflicts, chunks = merge_with_users_edits(rules, edits, chunks)
        edits |= merged
        review.conflicts |= conflicts
    plan = Plan(rules.root, edits)
    refuse_credentials(plan.edits, chunks, redactor)
    if with_git:
        from .apply_git import GitApplier

        git = GitApplier(rules, review, strict=not (three_way or review.direct))
        git.check(redactor)
    if not allow_executable:
        refuse_host_executables(rules, plan.edits, chunks, review if with_git else None)

    def before_first_rename() -> None:
        plan.confirm()
        if recorder:
            recorder.before_writing(plan.edits, chunks)
        # A second attempt must not merge again, or it would put markers around the markers.
        review.begun, review.edits = True, review.edits | dict(merged)
        try:
            review.save(chunks)
        except OSError:
            # A stored review can do without the mark, and applying it is what frees a full disk.
            if unstored or merged:
                raise

    try:
        if edits:
            write_edits(rules.root, plan.edits, chunks, before_first_rename)
    except OSError as error:
        message = (
            f"Applying to {rules.root} stopped: {error.strerror}. "
            "Every file is whole, and nothing is lost."
        )
        again = "apply it again" if unstored else f"run `acp-sandbox apply {review.name}` again"
        raise SandboxError("apply_failed", message, f"Mend that, then {again}.") from None
    if recorder and edits:
        recorder.after_writing(plan.edits)

    applied = Applied(plan.edits, held, conflicts=sorted(review.conflicts & edits.keys()))
    if with_git:
        refs, files, notices = git.apply(recorder)
        applied = applied._replace(refs=refs, brought_along=files, notices=notices)
    # If this fails, the whole review stays pending, and applying it again changes nothing.
    with contextlib.suppress(OSError):
        keep_the_rest(review, edits, chunks, keep_refusals=keep_refusals)
    return applied


def keep_the_rest(
    review: Review, done: Mapping[str, Edit], chunks: Chunks, *, keep_refusals: bool = False
) -> None:
    """Stores the review without the edits that are `done`."""
    review.edits = {path: edit for path, edit in review.edits.items() if path not in done}
    review.ignored = {path: entry for path, entry in review.ignored.items() if path not in done}
    review.begun = False
    if not (review.waits or review.ignored):
        review.ignored_left_out = 0
    if not (review.edits or keep_refusals):
        review.forget_refusals(review.refused)
    review.save(chunks)


def refuse_credentials(edits: Mapping[str, Edit], chunks: Chunks, redactor: Redactor) -> None:
    leaking = [path for path in edits if adds_credential(redactor, path, edits[path], chunks)]
    Refusal.check({redactor.redact(path): HOLDS_CREDENTIAL for path in leaking})


def refuse_host_executables(
    rules: ChangeRules, edits: Mapping[str, Edit], chunks: Chunks, commits_of: Review | None
) -> None:
    reasons = rules.classify(edits, reader(chunks))
    flagged = {path: edit.host_executable or reasons[path] for path, edit in edits.items()}
    for work in commits_of.git.values() if commits_of else ():
        flagged |= {path: flagged.get(path) or why for path, why in work.flagged.items()}
    HostExecutable.check(flagged)
