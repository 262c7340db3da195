"""Gathers what a turn on a copy has changed, and decides whether that turn must fail."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from ...errors import SandboxError
from ...records import Change, Denial
from ...report.reporter import Reporter
from ..changes.edits import Edit
from ..changes.merge import merge_edits
from ..listing import listing
from .pending import Outcome

_MOST_NAMED = 5


class TurnReport:
    """What a turn that was cut short could not report stays here for the next one."""

    def __init__(self, root: Path, reporter: Reporter, *, direct: bool) -> None:
        self._root, self._reporter, self._direct = root, reporter, direct
        self._unreported: dict[str, Edit] = {}
        self._newly_refused: set[str] = set()
        self._held: set[str] = set()
        self._from_failed_turn: set[str] = set()

    def add_edits(
        self, edits: Mapping[str, Edit], classify: Callable[[Mapping[str, Edit]], dict[str, str]]
    ) -> None:
        self._unreported = merge_edits(self._unreported, edits, classify)
        self._from_failed_turn -= edits.keys()

    def edits(self) -> Collection[Edit]:
        """Those that are not reported yet."""
        return self._unreported.values()

    def add_refused(self, name: str) -> None:
        self._newly_refused.add(name)

    def cut_short(self, *, in_part: bool) -> str:
        """Ends a turn whose changes did not all come back. Returns what to tell the user."""
        self._from_failed_turn = set(self._unreported)
        if in_part:
            return "Only a part of this turn's changes came back."
        return (
            "The container ended before this turn's changes came back. "
            "Your folder has none of them."
        )

    def take(self, outcome: Outcome) -> tuple[list[Change], SandboxError | None]:
        """Ends a turn. The error says that a part of its work is not where it belongs."""
        edits, self._unreported = self._unreported, {}
        refused, self._newly_refused = self._newly_refused, set()
        newly_held = edits.keys() & set(outcome.held)
        if self._direct:
            # A held edit is not in the folder. It is reported in the turn that releases it.
            released = {path: e for path, e in outcome.written.items() if path in self._held}
            edits = {path: e for path, e in (edits | released).items() if path not in newly_held}
            self._held = set(outcome.held)
        changes = [
            Change(path, edit.change or "created", bool(edit.host_executable), edit.host_executable)
            for path, edit in sorted(edits.items())
            if edit.change or (edit.after and edit.host_executable)
        ]
        return changes, self._failure(outcome, refused, newly_held - self._from_failed_turn)

    def _failure(
        self, outcome: Outcome, refused: Collection[str], held: Collection[str]
    ) -> SandboxError | None:
        run = self._reporter.run_id
        see_the_review = f"`acp-sandbox diff {run}` lists what is missing and what waits."
        if outcome.obstacle:
            rule = "not applied: kept as a pending review"
            self._reporter.deny(Denial("fs", str(self._root), rule))
            message = "The agent's changes could not be applied, and wait as a pending review."
            remedy = f"Mend what is in their way, then run `acp-sandbox apply {run}`."
            return SandboxError("changes_not_applied", message, remedy)
        if refused:
            message = (
                f"A part of the agent's work was refused: {listing(refused, _MOST_NAMED)}. "
                "Nothing of yours was lost for it."
            )
            return SandboxError("changes_refused", message, see_the_review)
        if held:
            message = "Some of this turn's changes are held back, as other work is missing."
            return SandboxError("changes_refused", message, see_the_review)
        return None
