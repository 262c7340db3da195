"""The one way by which a review reaches the user's folder.

Every check runs before the first write, and a single fault refuses the whole. The checks run here
even if the collector made them already, because a review may come from a patch, and the user's
folder and config may have changed since.
"""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from ...errors import SandboxError
from ...policy.secrets.redaction import Redactor
from .atomic_write import write_edits
from .credentials import adds_credential
from .edits import HOLDS_CREDENTIAL, Chunks, Edit, path_fault, reader
from .last_copy import held_back
from .plan import Plan
from .refusal import Refusal
from .review_store import Review
from .rules import ChangeRules


class Applied(NamedTuple):
    written: dict[str, Edit]
    held: dict[str, Edit]  # These would have taken a last copy, and are still pending.


def apply_review(
    rules: ChangeRules,
    review: Review,
    redactor: Redactor,
    *,
    allow_executable: bool,
    allow_loss: bool = False,
    keep_refusals: bool = False,
    unstored: Chunks | None = None,
) -> Applied:
    """Writes the review, and removes it unless a part of it has to wait.

    The caller holds the workspace's lock. `unstored` gives the contents of a review that is not on
    disk yet. With `keep_refusals`, the record of what was refused outlasts a complete `apply`.
    """
    chunks = unstored or review.chunks
    waiting = set() if allow_loss else held_back(review, reader(chunks))
    held = {path: edit for path, edit in review.edits.items() if path in waiting}
    edits = {path: edit for path, edit in review.edits.items() if path not in waiting}

    rules.scan()
    # A file that a killed `apply` wrote may count as hidden by now, and must not block the second
    # attempt. The plan's check for conflicts still guards the user's own hidden files.
    fault = path_fault if review.begun else rules.fault
    Refusal.check({path: fault(path) for path in edits})
    plan = Plan(rules.root, edits)
    _refuse_credentials(plan.edits, chunks, redactor)
    if not allow_executable:
        _refuse_host_executables(plan.edits, chunks, rules)

    def before_first_rename() -> None:
        plan.confirm()
        review.begun = True
        try:
            review.save(chunks)
        except OSError:
            # A stored review can do without the mark, and applying it is what frees a full disk.
            if unstored:
                raise

    try:
        if edits:
            write_edits(rules.root, plan.edits, chunks, before_first_rename)
    except OSError as error:
        message = (
            f"Applying to {rules.root} stopped: {error.strerror}. "
            "Every file is whole, and nothing is lost."
        )
        raise SandboxError("apply_failed", message, "Mend that, then apply again.") from None

    review.edits, review.begun = held, False
    if not (held or keep_refusals):
        review.forget_refusals(review.refused)
    # If this fails, the whole review stays pending, and applying it again changes nothing.
    with contextlib.suppress(OSError):
        review.save(chunks)
    return Applied(plan.edits, held)


def _refuse_credentials(edits: Mapping[str, Edit], chunks: Chunks, redactor: Redactor) -> None:
    leaking = [path for path in edits if adds_credential(redactor, path, edits[path], chunks)]
    Refusal.check({redactor.redact(path): HOLDS_CREDENTIAL for path in leaking})


def _refuse_host_executables(edits: Mapping[str, Edit], chunks: Chunks, rules: ChangeRules) -> None:
    reasons = rules.classify(edits, reader(chunks))
    Refusal.check(
        {path: edit.host_executable or reasons[path] for path, edit in edits.items()},
        "Your machine may run these without asking. "
        "Read them in the diff, then add --allow-executable.",
    )
