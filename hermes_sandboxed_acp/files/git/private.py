"""The private git directories of one workspace, from the start of a run to its end.

    finish_earlier_runs      once: delivers the work of a run that was killed
    open, follow_host        for each new container, before its agent starts
    follow_host              before a turn, and during one
    take                     after a turn; then `deliver` to the host, or `accept` for a review
    close

An agent's work leaves a private directory only through the checks of `intake.py`, and a directory
is never emptied while it holds work that is nowhere else (G4, G6).
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from ...errors import SandboxError, StartError
from ...policy.files.paths import within
from ...records import Change, RefChange
from ...report.reporter import Reporter
from ...state import state_home
from .. import nofollow
from ..scan.scanner import WorkspaceScanner
from . import private_leftovers, private_pool, private_submodules, reading, repositories
from .index_file import BadIndex
from .private_delivery import Delivery
from .private_directory import Pending, Places, PrivateDirectory, Work
from .private_home import Home, Record, load_record
from .private_report import GitReport

if TYPE_CHECKING:
    from ..undo.recorder import UndoRecorder


class PrivateRepositories:
    """Its methods block, and only one thread at a time may call them, except for `stop`.

    With `copied`, the caller stores the work in a review, and this run never writes the host's git.
    """

    def __init__(
        self,
        scanner: WorkspaceScanner,
        reporter: Reporter,
        *,
        mode: str,
        copied: bool = False,
        undo: "UndoRecorder | None" = None,
    ) -> None:
        self.directories: list[PrivateDirectory] = []  # each before those that lie in its checkout
        self.unverified: list[str] = []  # each `.git` that git will not work in
        self._scanner, self._root, self._reporter = scanner, scanner.root, reporter
        self._mode, self._copied, self._undo = mode, copied, undo
        self._report = GitReport(reporter, mode)
        self._delivery = Delivery(scanner, self._report, undo)
        self._slot: private_pool.Slot | None = None
        self._has_pruned = False

    # From the host to the agent.

    def open(self, owner: tuple[int, int], places_of: Callable[[str], Places]) -> None:
        """Makes a directory for each repository of the last scan, which `follow_host` then fills.

        `places_of` says where the container has the one for the `.git` at a path.
        """
        located, self.unverified = self._locate()
        self.directories = []
        if not (located or self._slot):
            return
        try:
            self._slot = self._slot or private_pool.lease(
                self._root, goes_on=self._mode == "direct"
            )
            self._slot.note_used()
            for folder, record in self._slot.records().items():
                found = located.get(record.path)
                if not found or str(found.common) != record.common:
                    private_leftovers.give_up(Home(folder, record, owner), self._report)
                    nofollow.remove_tree(folder)
            for path, repository in located.items():
                folder = self._slot.home_of(path)
                record = load_record(folder) or Record(path, str(repository.common))
                home = Home(folder, record, owner)
                private_submodules.set_aside_commits(home, self._report)
                directory = PrivateDirectory(self._scanner, self._reporter, repository, home)
                directory.open(places_of(path), keep_work=self._goes_on_with(directory))
                home.note(run_id=self._reporter.run_id, mode=self._mode)
                self.directories.append(directory)
        except OSError as error:
            message = f"The agent's private git directory could not be made: {error}."
            remedy = f"Check the space and the permissions of {state_home()}."
            raise StartError("git_failed", message, remedy) from None
        self._report.tell_of_start(self._scanner, self.unverified)

    def is_out_of_date(self) -> bool:
        """Whether `open` is needed again: a repository came or went, or the agent wrecked one."""
        mine = {directory.path: directory.repository for directory in self.directories}
        return any(d.home.record.wrecked for d in self.directories) or self._locate()[0] != mine

    def host_has_moved(self) -> bool:
        """It only looks at the status of files, so it can be asked often."""
        return any(reading.signature(d.repository) != d.host_signature for d in self.directories)

    def follow_host(self, pending: Mapping[str, Pending] | None = None) -> bool:
        """Brings each directory up to date, and says whether any was not.

        `pending` is laid over the host's state, by the path of its `.git`. If git cannot be given
        to the agent, the user is told, and the run goes on without it.
        """
        changed = False
        for directory in self.directories:
            try:
                changed |= directory.follow((pending or {}).get(directory.path, Pending()))
            except FileExistsError:
                directory.host_signature = ""  # The agent's git holds a lock, so we come again.
            except (SandboxError, OSError, BadIndex) as error:
                self._report.tell_not_followed(directory, error)
            if directory.is_filled and self._returns(directory) and not self._copied:
                with suppress(OSError):
                    directory.home.note(goes_home=True)
        if self.directories and not self._has_pruned:
            self._has_pruned = True
            private_pool.prune_daily()
        return changed

    def abandon(self, path: str) -> None:
        """Drops all of the agent's work in one directory. `follow_host` fills it again."""
        for directory in self.directories:
            if directory.path == path:
                directory.open(directory.places, keep_work=False)

    # From the agent to the host.

    def take(self) -> list[Work]:
        """The checked work of each directory that has moved, a submodule's before its parent's."""
        self._report.failure = None
        return self._delivery.take(d for d in self.directories if d.is_filled and self._returns(d))

    def accept(self, work: Work, refs: list[RefChange] | None = None) -> None:
        """Call this once a review has stored the work. `refs` replaces its report of refs."""
        self._delivery.accept(work, work.taken.refs if refs is None else refs)

    def deliver(self, work: Work) -> list[Change]:
        """Gives the work to the host's repository. Returns the flagged files of its commits."""
        return self._delivery.deliver(work)

    def coming_or_going(self) -> list[str]:
        """The files that `bring_along` would create or delete."""
        return [
            directory.prefix + path
            for directory in self.directories
            for path, (before, after) in directory.home.guarded_moves.items()
            if not (before and after)
        ]

    def bring_along(self) -> list[Change]:
        """Updates the hidden and protected files that a switch of branches has left behind."""
        return [change for d in self.directories for change in self._delivery.bring_along(d)]

    def finish_earlier_runs(self) -> list[Change]:
        """Delivers what killed runs left in their directories. Returns what that flags or writes.

        If it returns anything, scan again.
        """
        return private_leftovers.finish_earlier_runs(self._scanner, self._reporter, self._undo)

    # What is said.

    def take_ref_changes(self) -> list[RefChange]:
        return self._report.take_ref_changes()

    def notice(self) -> str:
        return self._report.notice(self.directories)

    def failure(self) -> SandboxError | None:
        """Why the last `take` and what followed it must fail the turn."""
        return self._report.failure

    def briefing(self) -> str:
        filled = [directory for directory in self.directories if directory.is_filled]
        return self._report.briefing(filled, is_kept=any(map(self._returns, filled)))

    def stop(self) -> None:
        """Makes a long `follow_host` in another thread end soon. Only `close` may follow."""
        self._report.is_silenced = True
        for directory in self.directories:
            directory.history.stop()

    def close(self) -> None:
        """Work that was not taken stays, and the next run delivers it as it would after a kill."""
        for directory in self.directories:
            with suppress(OSError):
                private_leftovers.put_to_rest(directory.home, self._report)
        if self._slot:
            slot, self._slot = self._slot, None
            slot.release()

    def _locate(self) -> tuple[dict[str, repositories.Repository], list[str]]:
        tree = self._scanner.tree
        shown = sorted((p for p in tree.repositories if within(p, tree.hidden) is None), key=len)
        found = {path: repositories.locate(self._root, path) for path in shown}
        return {p: r for p, r in found.items() if r}, [p for p, r in found.items() if not r]

    def _returns(self, directory: PrivateDirectory) -> bool:
        """Nothing comes back from a repository whose own files the agent may not change."""
        if self._mode == "direct":
            return within(directory.path, self._scanner.tree.protected) is None
        return self._mode == "review"

    def _goes_on_with(self, directory: PrivateDirectory) -> bool:
        """Whether a new container gets the work that an earlier one left in this directory."""
        home, record = directory.home, directory.home.record
        if not home.holds_work():
            return False
        is_new_run = record.run_id != self._reporter.run_id
        if record.wrecked or (is_new_run and self._user_went_on(directory)):
            private_leftovers.give_up(home, self._report)
            return False
        if is_new_run:
            self._report.tell_of_going_on(directory)
        return True

    def _user_went_on(self, directory: PrivateDirectory) -> bool:
        """After the user's own commit or switch, an old merge no longer fits the files."""
        try:
            host = reading.read_host(self._root, directory.repository, with_index=False)
        except SandboxError:
            return True
        return host.position != directory.home.base.position
