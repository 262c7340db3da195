"""Records each direct turn of one run, so that it can be taken back.

    a mounted folder    prepare, for each container; observe, after each rescan
    a copy              before_writing and after_writing, around each apply
    both                begin_turn; before_ref_update and after_ref_update; conclude; close

A turn's record is open from `prepare` or `begin_turn` to `conclude`. So it has what an agent writes
in its handshake, and turns that overlap share one. What changes between turns may be the user's own
work, and gets a record of its own, which `undo` takes back only by name.
"""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...config.workspace import WorkspaceSettings
from ...errors import SandboxError
from ...records import Change, Undoable
from ...report.reporter import Reporter
from ...state import state_home
from ..changes.edits import Chunks, Edit
from ..git.update import GitUpdate
from ..listing import listing
from ..scan.scanner import WorkspaceScanner
from . import hiding, keeper, killed, tidying
from .baseline import Baseline
from .folder_modes import add_top_mode, top_mode
from .follower import Follower
from .held_by_git import link_packs
from .record import Record, Step
from .store import store_of
from .turn_watch import TurnWatch

_MOST_NAMED = 3
_MANY_FILES = 20_000  # So many take seconds to read.


class UndoRecorder:
    """Each method but `close` blocks. None raises for a disk or for git: it tells the user."""

    def __init__(
        self, scanner: WorkspaceScanner, reporter: Reporter, settings: WorkspaceSettings
    ) -> None:
        self._scanner, self._reporter, self._settings = scanner, reporter, settings
        self._store = store_of(scanner.root)
        self._watch = TurnWatch(scanner.root, reporter, self._note_alive)
        self._busy = threading.Lock()
        self._is_mounted = False
        self._follower: Follower | None = None
        self._has_failed = False  # Nothing more is recorded until the next turn begins.
        self._record: Record | None = None  # that of the present turn, or of the time since
        self._records_made = 0
        # What has been announced and not yet confirmed, and the record's step without it.
        self._announced: tuple[str, Step] | None = None

    @property
    def is_in_turn(self) -> bool:
        """True from `prepare` or `begin_turn` until the last overlapping turn has concluded."""
        return self._watch.is_in_turn

    def prepare(self, histories: Mapping[str, Path]) -> None:
        """Keep the scanned tree of a mounted folder, before a new container's agent can write.

        `histories` gives `History.folder` for the path of each `.git`.
        """
        self._is_mounted = True
        self._begin(histories, is_fresh_scan=True)

    def begin_turn(self, histories: Mapping[str, Path]) -> None:
        """What is observed or written from now on belongs to a turn."""
        self._begin(histories, is_fresh_scan=False)

    def observe(self) -> None:
        """Take note of the scanner's present tree, after each rescan of a mounted folder."""
        self._announced = None
        if self._follower and not self._follower.is_level:
            with self._surviving_errors(), self._store.locked():
                if self._follower:
                    self._follower.follow(self._present_record())

    def before_writing(self, edits: Mapping[str, Edit], chunks: Chunks) -> None:
        """Keep both sides of the edits that are about to come back from a copy."""
        from .from_copy import keep_edits

        if edits and self._is_recording:
            with self._surviving_errors(), self._store.locked():
                record = self._present_record()
                step = keep_edits(
                    self._scanner, self._store, self._reporter.redactor, record, edits, chunks
                )
                self._announce(record, "files", step)

    def after_writing(self, written: Mapping[str, Edit]) -> None:
        """The edits that were really made."""
        if self._is_recording and self._record and self._announced:
            with self._surviving_errors(), self._store.locked():
                lost, modes = self._record.uncovered, self._record.turn.folder_modes
                edits = {path: edit for path, edit in written.items() if path not in lost}
                made = Step(edits, {path: modes[path] for path in edits.keys() & modes.keys()})
                self._confirm(self._record, "files", made)

    def before_ref_update(
        self, dotgit: str, update: GitUpdate, pack: Path | None, run: str | None = None
    ) -> None:
        """Keep what is about to be done to a repository. `run` is a killed run whose work it is."""
        if self._is_recording:
            with self._surviving_errors(), self._store.locked():
                record = self._record_of(run)
                if pack:  # An undo leaves these commits to `git gc`, and a redo needs them.
                    record.agent_packs.setdefault(dotgit, []).append(self._store.add_file(pack))
                self._announce(record, dotgit, Step(updates={dotgit: update}))

    def after_ref_update(self, dotgit: str, made: GitUpdate, run: str | None = None) -> None:
        """The update that was really made."""
        if self._is_recording and self._announced:
            with self._surviving_errors(), self._store.locked():
                self._confirm(self._record_of(run), dotgit, Step(updates={dotgit: made}))

    def conclude(
        self, changes: Sequence[Change], *, others_go_on: bool = False, is_complete: bool = True
    ) -> Undoable | None:
        """Ends the turn whose report has `changes`. None if it changed nothing."""
        if not (is_complete or others_go_on):
            with self._busy:
                self._give_up()
        others, record = self._watch.other_runs(), self._record
        undoable = None
        if record and not record.ended:
            with self._surviving_errors(), self._store.locked():
                record.others = others
                record.flagged.update({c.path: c.reason for c in changes if c.host_executable})
                if others_go_on:
                    record.save(self._store)
                else:
                    self._end(record)
                if not record.is_empty:
                    lost = tuple(sorted(record.not_covered))
                    undoable = Undoable(record.name, lost, tuple(others))
                tidying.tidy_if_due(self._store)
        if not others_go_on:
            self._watch.end()
        return undoable

    def close(self, *, unobserved: bool = False) -> None:
        """`unobserved` says that an agent may have written since the last `observe`."""
        self._note_alive()
        # Otherwise the record stays open, and is completed like that of a killed run.
        if self._busy.acquire(blocking=False):
            with contextlib.suppress(OSError):
                if self._record and not (self._record.ended or unobserved):
                    self._end(self._record)
            self._give_up()
            self._busy.release()
        self._watch.close()

    @property
    def _is_recording(self) -> bool:
        return self._settings.undo and not self._has_failed

    def _begin(self, histories: Mapping[str, Path], *, is_fresh_scan: bool) -> None:
        self._watch.begin()
        is_open = self._record and not self._record.ended
        if not self._settings.undo or (is_open and not is_fresh_scan):
            return
        self._has_failed, store = False, self._store
        starts_afresh = is_fresh_scan or not self._follower
        with self._surviving_errors(), self._store.locked():
            packs = link_packs(store, histories.values())
            if starts_afresh:
                self._start_afresh(packs)
            elif self._follower:
                self._follower.use_packs(packs)
            if not is_open:
                self._open_record()
            record = self._present_record()
            record.packs = sorted({*record.packs, *packs})
            record.others = self._watch.other_runs()
            record.save(store)
            if starts_afresh:  # This tidies, so the record must have claimed its packs.
                baseline = self._follower.baseline if self._follower else None
                hiding.forget_newly_hidden(self._scanner, self._settings, store, baseline, packs)
            self._tell_what_is_not_covered()
        if starts_afresh:
            tidying.remove_unused_stores()

    def _start_afresh(self, packs: list[str]) -> None:
        scanner, store, redactor = self._scanner, self._store, self._reporter.redactor
        reserved = killed.complete_killed_turns(scanner, store, redactor)
        if self._is_mounted:
            if not self._follower:
                self._follower = Follower(scanner, store, redactor, Baseline.take(store, reserved))
            if len(scanner.tree.entries) - len(self._follower.baseline.stamps) > _MANY_FILES:
                self._reporter.tell("Reading the folder for undo. Later starts read what changed.")
            self._follower.start_afresh(packs)

    def _open_record(self) -> None:
        """Git work is always the agent's, and the next report has it. So the next turn takes it."""
        between, self._announced = self._record, None
        if between and not between.turn:
            between.remove(self._store)
            self._records_made -= 1
        self._record = self._new_record()
        if between and between.turn.updates:
            self._record.turn.updates, between.turn.updates = between.turn.updates, {}
            self._record.agent_packs, self._record.packs = between.agent_packs, between.packs
            self._record.save(self._store)
            between.save(self._store)

    def _new_record(self) -> Record:
        self._records_made += 1
        record = Record(self._scanner.root, self._reporter.run_id, self._records_made, time.time())
        if self._follower:
            record.baseline = self._follower.baseline.path.name
            record.top_mode = top_mode(record.root)
        return record

    def _present_record(self) -> Record:
        if self._record is None:
            self._record = self._new_record()
            self._record.between_turns, self._record.ended = True, self._record.began
        return self._record

    def _record_of(self, killed_run: str | None) -> Record:
        if killed_run is None:
            return self._present_record()
        return killed.last_record(self._scanner, self._store, self._reporter.redactor, killed_run)

    def _announce(self, record: Record, part: str, step: Step) -> None:
        """It is stored before it is made. To take back a part that was never made does nothing."""
        subject = f"{record.name} {part}"
        if not (self._announced and self._announced[0] == subject):
            self._announced = (subject, record.turn)
        record.turn = self._announced[1].then(step)
        record.save(self._store)

    def _confirm(self, record: Record, part: str, step: Step) -> None:
        self._announce(record, part, step)
        self._announced = None

    def _end(self, record: Record) -> None:
        add_top_mode(record)
        record.ended = time.time()
        if record.is_empty:
            record.remove(self._store)
            self._records_made -= 1
        else:
            record.save(self._store)
        self._record = None

    @contextlib.contextmanager
    def _surviving_errors(self) -> Iterator[None]:
        """After a failure, the turn is left as a kill would leave it."""
        with self._busy:
            try:
                yield
            except (OSError, SandboxError) as error:
                self._give_up()
                self._reporter.tell(
                    f"`acp-sandbox undo` may not be able to take this turn back: {_cause(error)}"
                )

    def _give_up(self) -> None:
        if self._follower:
            self._follower.baseline.close()
        self._follower, self._record, self._has_failed = None, None, True

    def _note_alive(self) -> None:
        if follower := self._follower:
            follower.baseline.note_alive()

    def _tell_what_is_not_covered(self) -> None:
        uncovered = self._follower.take_newly_uncovered() if self._follower else {}
        if not uncovered:
            return
        # The ignored files are named only if they are all there is.
        work = {path: why for path, why in uncovered.items() if why != keeper.BULKY_OUTPUT}
        reasons = "; ".join(sorted(set(uncovered.values())))
        named = listing(work or uncovered, _MOST_NAMED)
        if work and len(work) < len(uncovered):
            named += f", and {len(uncovered) - len(work):,} that git ignores"
        self._reporter.tell(f"`acp-sandbox undo` cannot bring back {named} ({reasons}).")


def _cause(error: OSError | SandboxError) -> str:
    if isinstance(error, SandboxError):
        return error.message
    return f"{state_home()} cannot be written ({error.strerror}). `acp-sandbox prune` frees room."
