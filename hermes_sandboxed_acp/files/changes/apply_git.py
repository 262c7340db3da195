"""Brings the git work of a review into the user's repositories, through `update_host`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from ...errors import SandboxError
from ...policy.secrets.redaction import Redactor
from ...records import Change, RefChange
from ..git.host_update import Outcome, update_host
from ..git.host_update_lock import is_locked_by_another
from ..git.update import HEAD, STASH, GitUpdate
from .checkouts import dotgit_of, repository_of
from .commits import pending_commits
from .edits import HOLDS_CREDENTIAL
from .git_work import GitWork
from .index_only import follow_index
from .refusal import Refusal, RepositoryBusy, RepositoryMoved, listed
from .review_store import Review
from .rules import ChangeRules

if TYPE_CHECKING:
    from .apply import Recorder


class GitApplier:
    """If `strict`, a ref that the user has moved refuses all. If not, theirs stands, and the
    agent's arrives under another name.
    """

    def __init__(self, rules: ChangeRules, review: Review, *, strict: bool) -> None:
        self._rules, self._review, self._strict = rules, review, strict
        # A submodule goes first, so that the commit which its parent names is there.
        self._checkouts = sorted(review.git, reverse=True)

    def check(self, redactor: Redactor) -> None:
        """Raises Refusal. It writes nothing."""
        conflicts: dict[str, str] = {}
        for checkout in self._checkouts:
            # A run in direct mode has just judged them, and knew every credential that we do.
            if not self._review.direct:
                with pending_commits(self._review, checkout) as commits:
                    if commits.add_credential(redactor):
                        raise Refusal({_named(checkout, "a commit"): HOLDS_CREDENTIAL})
            if self._strict:
                found = _conflicts(checkout, self._update(checkout, dry=True))
                if found and is_locked_by_another(repository_of(self._review.root, checkout)):
                    raise RepositoryBusy(found)
                conflicts |= found
        RepositoryMoved.check(conflicts)

    def apply(self, recorder: "Recorder | None") -> tuple[list[RefChange], list[Change], list[str]]:
        """The refs as they arrived, the files that followed them, and what to tell the user.

        The review is left with only the work that could not arrive under any name.
        """
        refs: list[RefChange] = []
        files: list[Change] = []
        notices: list[str] = []
        for checkout in self._checkouts:
            outcome = self._update(checkout, recorder=recorder)
            if self._strict and outcome.conflicts:
                raise self._overtaken(_conflicts(checkout, outcome))
            if recorder:
                recorder.after_ref_update(dotgit_of(checkout), outcome.made)
            followed = follow_index(self._rules, self._review, checkout, outcome.made, recorder)
            work = self._review.git.pop(checkout)
            refs += outcome.as_made(work.summaries)
            files += followed.changes
            notices += [*followed.notices, *outcome.notices]
            self._review.add_git(checkout, _still_waiting(work, outcome))
        return refs, files, notices

    def _update(
        self, checkout: str, *, dry: bool = False, recorder: "Recorder | None" = None
    ) -> Outcome:
        review, packs = self._review, self._review.pack_files(checkout)

        def before_moving(made: GitUpdate) -> None:
            if recorder:
                recorder.before_ref_update(dotgit_of(checkout), made, packs[-1] if packs else None)

        return update_host(
            review.root,
            repository_of(review.root, checkout),
            review.git[checkout].update,
            packs,
            strict=self._strict,
            dry=dry,
            label=f"acp-sandbox {review.name}",
            before_moving=before_moving,
        )

    def _overtaken(self, conflicts: Mapping[str, str]) -> SandboxError:
        message = f"The files were applied, but the commits still wait:\n{listed(conflicts)}"
        remedy = f"Mend that, then run `acp-sandbox apply {self._review.name}` again."
        return SandboxError("apply_failed", message, remedy)


def _still_waiting(work: GitWork, outcome: Outcome) -> GitWork:
    stuck = outcome.conflicts.keys() - outcome.renamed.keys() - {HEAD}
    refs = {name: pair for name, pair in work.update.refs.items() if name in stuck and pair[1]}
    update = GitUpdate(refs, work.update.stash) if STASH in stuck else GitUpdate(refs)
    summaries = tuple(one for one in work.summaries if one.ref in stuck and one.after)
    return replace(work, update=update, summaries=summaries)


def _conflicts(checkout: str, outcome: Outcome) -> dict[str, str]:
    return {_named(checkout, name): why for name, why in outcome.conflicts.items()}


def _named(checkout: str, name: str) -> str:
    return f"{name} in {checkout}" if checkout else name
