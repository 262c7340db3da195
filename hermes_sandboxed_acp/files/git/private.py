"""The private git directories of one workspace, from the start of a run to its end.

    finish_earlier_runs      once: delivers the work of a run that was killed
    open, follow_host        for each new container, before its agent starts
    follow_host              before a turn, and during one
    take                     after a turn; then `deliver` to the host, or `accept` for a review
    close

An agent's work leaves a private directory only through the checks of `intake.py`, and a directory
is never emptied while it holds work that is nowhere else (G4, G6).
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...errors import SandboxError, StartError
from ...policy.files.paths import within
from ...records import Change, RefChange
from ...report.reporter import Reporter
from ...state import state_home
from .. import nofollow
from ..location import owner_of
from ..scan.scanner import WorkspaceScanner
from . import private_pool, reading, repositories
from .private_directory import Pending, Places, PrivateDirectory, Work
from .private_home import Home, Record, load_record
from .private_report import GitReport
from .update import GitUpdate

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
        self._slot: private_pool.Slot | None = None
        self._wrecked: set[str] = set()  # The agent has made these useless as repositories.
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
                    self._give_up(Home(folder, record, owner))
                    nofollow.remove_tree(folder)
            for path, repository in located.items():
                folder = self._slot.home_of(path)
                record = load_record(folder) or Record(path, str(repository.common))
                directory = self._directory(repository, Home(folder, record, owner))
                directory.open(places_of(path), keep_work=self._goes_on_with(directory))
                directory.home.note(run_id=self._reporter.run_id, is_direct=self._mode == "direct")
                self.directories.append(directory)
        except OSError as error:
            message = f"The agent's private git directory could not be made: {error}."
            remedy = f"Check the space and the permissions of {state_home()}."
            raise StartError("git_failed", message, remedy) from None
        self._wrecked.clear()
        self._report.tell_of_start(self._scanner, self.unverified)

    def is_out_of_date(self) -> bool:
        """Whether `open` is needed again: a repository came or went, or the agent wrecked one."""
        mine = {directory.path: directory.repository for directory in self.directories}
        return bool(self._wrecked) or self._locate()[0] != mine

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
            except (SandboxError, OSError) as error:
                self._report.tell_not_followed(directory, error)
            if directory.is_filled and self.returns_work(directory) and not self._copied:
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

    def returns_work(self, directory: PrivateDirectory) -> bool:
        """Nothing comes back from a repository whose own files the agent may not change."""
        if self._mode == "direct":
            return within(directory.path, self._scanner.tree.protected) is None
        return self._mode == "review"

    # From the agent to the host.

    def take(self) -> list[Work]:
        """The checked work of each directory that has moved, a submodule's before its parent's."""
        self._report.begin_collection()
        return self._take([d for d in self.directories if d.is_filled and self.returns_work(d)])

    def accept(self, work: Work, refs: list[RefChange] | None = None) -> None:
        """Call this once the work is stored. `refs` replaces its report of refs."""
        work.directory.accept(work)
        if work.taken.wrecked:
            self._wrecked.add(work.directory.path)
        self._report.add(work, list(work.taken.refs) if refs is None else refs)

    def deliver(self, work: Work) -> list[Change]:
        """Gives the work to the host's repository. Returns the flagged files of its commits."""
        from .host_update import update_host

        directory, taken, undo = work.directory, work.taken, self._undo
        run = directory.home.record.run_id
        killed_run = None if run == self._reporter.run_id else run
        packs = [taken.pack] if taken.pack else []

        def write_ahead(update: GitUpdate) -> None:
            if undo:
                undo.before_ref_update(directory.path, update, taken.pack, killed_run)

        with self._failing_the_turn(directory):
            outcome = update_host(
                self._root,
                directory.repository,
                taken.update,
                packs,
                label=f"acp-sandbox {run}",
                before_moving=write_ahead,
            )
            if undo and taken.update:
                undo.after_ref_update(directory.path, outcome.made, killed_run)
            self._report.tell_of_conflicts(directory, outcome.notices)
            self._note_guarded(work, outcome.made)
            self.accept(work, outcome.as_made(taken.refs))
        return list(taken.changes)

    def guarded_moves(self) -> dict[str, bool]:
        """What `bring_along` would write, by path: true for a file that would come or go."""
        return {
            directory.prefix + path: not (before and after)
            for directory in self.directories
            if directory.home.record.guarded
            for path, (before, after) in GitUpdate.from_json(
                directory.home.record.guarded
            ).index.items()
        }

    def bring_along(self, applied: Work | None = None) -> list[Change]:
        """Updates the hidden and protected files that a switch of branches has left behind.

        A copy gives each work once its review has `applied` it to the host.
        """
        if applied:
            with self._failing_the_turn(applied.directory):
                self._note_guarded(applied, applied.taken.update)
        return [change for directory in self.directories for change in self._bring_along(directory)]

    def finish_earlier_runs(self) -> list[Change]:
        """Delivers what killed runs left in their directories. Returns what that flags or writes.

        If it returns anything, scan again.
        """
        changes: list[Change] = []
        for slot in private_pool.idle_slots(self._root):
            try:
                homes = [Home(*item, owner_of(self._root)) for item in slot.records().items()]
                changes += self._finish([home for home in homes if home.record.may_hold_work])
            except OSError as error:
                self._reporter.tell(f"An earlier run may have left git work behind, but {error}.")
        return changes

    # What is said.

    def take_ref_changes(self) -> list[RefChange]:
        return self._report.take_ref_changes()

    def notice(self) -> str:
        return self._report.notice(self.directories)

    def failure(self) -> SandboxError | None:
        """Why the last `take` and what followed it must fail the turn."""
        return self._report.failure

    def briefing(self) -> str:
        return self._report.briefing(
            [d for d in self.directories if d.is_filled], self.returns_work
        )

    def stop(self) -> None:
        """Makes a long `follow_host` in another thread end soon. Only `close` may follow."""
        self._report.is_silenced = True
        for directory in self.directories:
            directory.history.stop()

    def close(self) -> None:
        """Work that was not taken stays, and the next run delivers it as it would after a kill."""
        for directory in self.directories:
            with suppress(OSError):
                self._put_to_rest(directory.home)
        if self._slot:
            slot, self._slot = self._slot, None
            slot.release()

    def _locate(self) -> tuple[dict[str, repositories.Repository], list[str]]:
        tree = self._scanner.tree
        shown = sorted((p for p in tree.repositories if within(p, tree.hidden) is None), key=len)
        found = {path: repositories.locate(self._root, path) for path in shown}
        return {p: r for p, r in found.items() if r}, [p for p, r in found.items() if not r]

    def _directory(self, repository: repositories.Repository, home: Home) -> PrivateDirectory:
        freezes = self._mode != "review"
        return PrivateDirectory(
            self._scanner, self._reporter, repository, home, freezes_protected=freezes
        )

    def _goes_on_with(self, directory: PrivateDirectory) -> bool:
        """Whether a new container gets the work that an earlier one left in this directory."""
        home, record = directory.home, directory.home.record
        if not home.holds_work():
            return False
        is_new_run = record.run_id != self._reporter.run_id
        if directory.path in self._wrecked or (is_new_run and self._user_went_on(directory)):
            self._give_up(home)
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

    def _take(self, directories: list[PrivateDirectory]) -> list[Work]:
        works: list[Work] = []
        gitlinks: dict[str, set[str]] = {}
        for directory in directories:
            with self._failing_the_turn(directory):
                if work := directory.take(gitlinks.get(directory.path, ())):
                    works.append(work)
                    for path, commits in work.taken.gitlinks.items():
                        gitlinks[f"{directory.prefix}{path}/.git"] = set(commits)
        return works[::-1]

    @contextmanager
    def _failing_the_turn(self, directory: PrivateDirectory) -> Iterator[None]:
        """The work then stays in its directory, and is offered again."""
        try:
            yield
        except (SandboxError, OSError) as error:
            self._report.fail(directory, error)

    def _note_guarded(self, work: Work, made: GitUpdate) -> None:
        directory = work.directory
        moves = {path: made.index[path] for path in directory.left_alone().among(made.index)}
        if not (moves or work.taken.pack):
            return
        from .private_guarded import permitted

        allowed = permitted(
            self._scanner,
            directory.repository,
            directory.prefix,
            work.base,
            work.taken.update,
            moves,
        )
        self._report.tell_of_left_files([directory.prefix + p for p in moves if p not in allowed])
        if allowed:
            directory.home.note(guarded=GitUpdate(index=allowed).as_json())

    def _bring_along(self, directory: PrivateDirectory) -> list[Change]:
        changes: list[Change] = []
        if stored := directory.home.record.guarded:
            from .private_guarded import move_files

            with self._failing_the_turn(directory):
                moves = GitUpdate.from_json(stored).index
                changes = move_files(self._scanner, directory.path, moves)
                left = {directory.prefix + path for path in moves} - {c.path for c in changes}
                self._report.tell_of_left_files(sorted(left))
                directory.home.note(guarded={})
        return changes

    def _finish(self, homes: list[Home]) -> list[Change]:
        """The directories of one earlier run."""
        directories = []
        for home in sorted(homes, key=lambda home: len(home.record.path)):
            repository = repositories.locate(self._root, home.record.path)
            if (
                home.record.goes_home
                and repository
                and str(repository.common) == home.record.common
            ):
                directories.append(self._directory(repository, home))
        # That run's refusals and failures are told, and must not fail a turn of this one.
        ours, self._report = self._report, GitReport(self._reporter, "direct", of_earlier_run=True)
        try:
            changes = [change for work in self._take(directories) for change in self.deliver(work)]
            changes += [c for directory in directories for c in self._bring_along(directory)]
            if directories:
                self._report.tell_of_killed_run(directories[0].home.record.run_id, changes)
        finally:
            self._report = ours
            self._wrecked.clear()
        for home in homes:
            if not self._put_to_rest(home):
                self._give_up(home)
        origin = "left unreported by an earlier run"
        return [replace(c, reason="; ".join(filter(None, (c.reason, origin)))) for c in changes]

    def _put_to_rest(self, home: Home) -> bool:
        """False if the directory has work that has yet to be taken."""
        record = home.record
        if record.goes_home and (home.signature() != record.settled or record.guarded):
            return False
        # An unfinished merge is of use to a later run only if its files are in the user's folder.
        if record.refused or (record.unfinished and not record.is_direct):
            self._give_up(home)
        home.note(goes_home=False)
        return True

    def _give_up(self, home: Home) -> None:
        """Moves work that cannot go to the host out of the next agent's way, and says where to."""
        record = home.record
        if home.holds_work() and os.path.isdir(home.files.folder):
            common = Path(record.common)
            destination = private_pool.set_aside_folder(record.run_id, record.path)
            home.set_aside(destination, reading.hash_name(repositories.Repository(common, common)))
            os.utime(destination)
            self._report.tell_of_setting_aside(record, destination)
        home.empty()
