"""Takes a turn back, or makes it again. Both are the reverse of the last step that was made.

Every check runs before the first write, and one fault refuses the whole. The files go through the
same `Plan` and `write_edits` as a review, so nothing is written through a symlink or over an edit
of the user's, and after a kill the same command finishes the job.
"""

import contextlib
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import SandboxError
from ...policy.files.paths import within
from ...policy.secrets.redaction import Redactor
from ...report.waits import waiting
from ..changes.atomic_write import write_edits
from ..changes.edits import MAX_FILE_BYTES, TOO_LARGE, Edit, path_fault
from ..changes.host_files import status_of
from ..changes.plan import Plan
from ..changes.refusal import CHANGED_SINCE, Refusal, listed
from ..changes.rules import ChangeRules
from ..copy.content_store import ContentStore
from ..walk import entry_of
from . import contents
from .baseline import STAMP_LENGTH
from .comparison import HIDDEN
from .folder_modes import opened_up
from .keeper import Keeper
from .record import Record, Step
from .refs import RefMove
from .store import Store

_AFTER_DEATH = "it changed after the run died, so that may be your edit"
_LOST = "its content is no longer in the store"


@dataclass(frozen=True)
class Choices:
    redo: bool = False
    force: bool = False  # Replace the files that the user has changed, and keep theirs for a redo.
    skip_refused: bool = False
    allow_executable: bool = False


@dataclass
class Restored:
    step: Step = field(default_factory=Step)
    skipped: dict[str, str] = field(default_factory=dict)
    flagged: dict[str, str] = field(default_factory=dict)


class Restoration:
    """The caller holds the store's lock, and has scanned with `rules`."""

    def __init__(
        self, store: Store, record: Record, rules: ChangeRules, redactor: Redactor, choices: Choices
    ) -> None:
        self._store, self._record, self._rules = store, record, rules
        self._redactor, self._choices = redactor, choices
        self._root = record.root
        self._command = f"acp-sandbox undo {record.name}{' --redo' if choices.redo else ''}"
        self._contents = ContentStore()
        self._refused: dict[str, str] = {}

    @waiting("Checking the turn")
    def carry_out(self) -> Restored:
        record = self._record
        last = record.turn if record.last_step is None else record.last_step
        goes_on = record.unfinished and record.undone != self._choices.redo
        step = last if goes_on else last.reversed()
        try:
            with (
                contextlib.closing(self._contents),
                tempfile.TemporaryDirectory(prefix="acp-sandbox-undo-") as scratch,
                opened_up(self._root, step.folder_modes),
            ):
                restored = self._make(step, Path(scratch))
            record.unfinished = False
            record.save(self._store)
        except OSError as error:
            message = f"It stopped: {error}. Every file is whole, and nothing is lost."
            remedy = f"Mend that, then run `{self._command}` again."
            raise SandboxError("undo_failed", message, remedy) from None
        return restored

    def _make(self, step: Step, scratch: Path) -> Restored:
        record, scanner = self._record, self._rules.scanner
        edits = dict(step.edits)
        plan = self._plan(edits)
        moves = {}
        for dotgit, update in step.updates.items():
            move = RefMove(scanner, self._store, record, dotgit, update, scratch)
            self._refused |= move.conflicts
            if not move.conflicts:
                moves[dotgit] = move
        if self._refused and not self._choices.skip_refused:
            raise self._refusal(self._refused)
        flagged = self._flagged(plan.edits, has_commits=bool(moves))
        # What was as it should be already is left out, unless a killed attempt made it so.
        made = Step(
            edits | plan.edits if record.unfinished else plan.edits,
            step.folder_modes,
            {dotgit: step.updates[dotgit] for dotgit in moves},
        )

        def before_first_rename() -> None:
            plan.confirm()
            record.last_step, record.stepped = made, time.time()
            record.undone, record.unfinished = not self._choices.redo, True
            record.save(self._store)
            for move in moves.values():
                if conflicts := move.make():
                    message = f"It stopped, as git changed meanwhile:\n{listed(conflicts)}"
                    raise SandboxError("undo_failed", message, f"Run `{self._command}` again.")

        try:
            write_edits(self._root, plan.edits, self._contents.chunks, before_first_rename)
        except Refusal as refusal:
            raise self._refusal(refusal.reasons) from None
        for move in moves.values():
            move.match_hidden_files()
        return Restored(made, self._refused, flagged)

    def _plan(self, edits: dict[str, Edit]) -> Plan:
        """Takes each refused edit out of `edits`, so that one message can name them all."""
        record = self._record
        faults = {path: path_fault(path) or self._too_large(path) for path in edits}
        if record.last_step is None and not self._choices.force:
            faults |= {path: _AFTER_DEATH for path in record.doubtful if path in edits}
        forced: set[str] = set()
        while True:
            for path, fault in faults.items():
                if fault:
                    self._refused[path] = fault
                    del edits[path]
            try:
                plan = Plan(self._root, edits)
            except Refusal as refusal:
                faults = {path: why for path, why in refusal.reasons.items() if path in edits}
                if not faults:
                    raise self._refusal(refusal.reasons) from None
                changed = {path for path in faults if faults[path] == CHANGED_SINCE}
                if self._choices.force:
                    faults |= self._keep_users_versions(edits, changed - forced)
                    forced |= changed
                else:
                    faults |= {path: self._why_changed(edits[path], path) for path in changed}
                continue
            wanted = {path: edit.after for path, edit in plan.edits.items()}
            contents.fetch(record, self._store, wanted.values(), self._contents)
            faults = {
                path: _LOST
                for path, entry in wanted.items()
                if entry and entry.digest and entry.digest not in self._contents
            }
            if not faults:
                return plan

    def _too_large(self, path: str) -> str:
        """This is asked first, because the plan would read the whole file."""
        status = status_of(self._root, path)
        return _in_the_way(TOO_LARGE) if status and status.st_size > MAX_FILE_BYTES else ""

    def _why_changed(self, edit: Edit, path: str) -> str:
        outer = within(path, self._record.uncovered)
        if outer is None or edit.before:
            return CHANGED_SINCE
        return f"it differs from the file before the turn, and {self._record.uncovered[outer]}"

    def _keep_users_versions(self, edits: dict[str, Edit], paths: set[str]) -> dict[str, str]:
        """Makes the edits start from what is there now. Returns each path's fault, or ""."""
        scanner, faults = self._rules.scanner, dict.fromkeys(paths, "")
        stamps = {}
        for path in paths:
            if scanner.hidden_index.find(path) is not None:
                faults[path] = _in_the_way(HIDDEN)
            elif status := status_of(self._root, path):
                stamps[path] = entry_of(status)[:STAMP_LENGTH]
            else:
                edits[path] = Edit(None, edits[path].after)
        for batch in Keeper(scanner, self._store, self._redactor, ()).keep(stamps):
            for path, seen in batch.items():
                if seen.why_not_kept:
                    faults[path] = _in_the_way(seen.why_not_kept)
                else:
                    edits[path] = Edit(seen.entry, edits[path].after)
        return faults

    def _flagged(self, edits: Mapping[str, Edit], *, has_commits: bool) -> dict[str, str]:
        """What the host may run of this step. A redo brings it back only when told to."""
        record = self._record
        contents.fetch(record, self._store, (e.before for e in edits.values()), self._contents)
        written = {path: edit for path, edit in edits.items() if edit.after or self._choices.redo}
        flagged = self._rules.classify(
            written, lambda digest: self._contents.read(digest) if digest in self._contents else b""
        )
        if self._choices.redo:
            for path, reason in record.flagged.items():
                if path in edits or (has_commits and path not in record.uncovered):
                    flagged[path] = flagged.get(path) or reason
        flagged = {path: reason for path, reason in flagged.items() if reason}
        if flagged and self._choices.redo and not self._choices.allow_executable:
            raise SandboxError(
                "undo_refused",
                f"Nothing was changed. Your machine may run these unasked:\n{listed(flagged)}",
                f"Read them with `acp-sandbox diff {record.name}`, "
                f"then run `{self._command} --allow-executable`.",
            )
        return flagged

    def _refusal(self, reasons: Mapping[str, str]) -> SandboxError:
        remedy = f"`{self._command} --skip-refused` leaves these as they are, and does the rest."
        if not self._choices.force and {CHANGED_SINCE, _AFTER_DEATH} & {
            why for path, why in reasons.items() if path in self._record.turn.edits
        }:
            remedy += " With --force your files are replaced too, and kept for the step back."
        return SandboxError("undo_refused", f"Nothing was changed:\n{listed(reasons)}", remedy)


def _in_the_way(reason: str) -> str:
    return f"what is there now cannot be kept, as {reason}; move or delete it"
