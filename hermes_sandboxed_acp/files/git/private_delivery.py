"""Takes the agent's work out of private directories, and gives it to the host's repositories.

Each step can be repeated, and the base of a directory advances last. So after a kill or a failure
the same work is found again, and the job is finished.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ...errors import SandboxError
from ...policy.files.committed import may_be_public
from ...records import Change, RefChange
from ..scan.scanner import WorkspaceScanner
from . import private_submodules
from .private_directory import PrivateDirectory, Work
from .private_report import GitReport
from .reading import read_host
from .update import GitUpdate

if TYPE_CHECKING:
    from ..undo.recorder import UndoRecorder


class Delivery:
    """No method raises: a failure goes to `report`, and the work stays where it is.

    What starts git is imported late, because most turns move nothing.
    """

    def __init__(
        self, scanner: WorkspaceScanner, report: GitReport, undo: "UndoRecorder | None"
    ) -> None:
        self._scanner, self._report, self._undo = scanner, report, undo

    def take(self, directories: Iterable[PrivateDirectory]) -> list[Work]:
        """`directories` has each parent before its submodules, and the result has it after them.

        So a submodule is told which commits its parent names, and they reach the host first.
        """
        works: list[Work] = []
        gitlinks: dict[str, set[str]] = {}
        for directory in directories:
            with self._failing_the_turn(directory):
                if work := directory.take(gitlinks.get(directory.path, ())):
                    self._note_versions(work)
                    works.append(work)
                    for path, commits in work.taken.gitlinks.items():
                        gitlinks[f"{directory.prefix}{path}/.git"] = commits
        return works[::-1]

    def accept(self, work: Work, refs: list[RefChange]) -> None:
        with self._failing_the_turn(work.directory):
            self._report.add(work, refs)
            work.directory.accept(work)

    def deliver(self, work: Work) -> list[Change]:
        from .host_update import update_host

        directory, taken, undo = work.directory, work.taken, self._undo
        run = directory.home.record.run_id
        killed_run = run if self._report.of_earlier_run else None

        def write_ahead(update: GitUpdate) -> None:
            if undo:
                undo.before_ref_update(directory.path, update, taken.pack, killed_run)

        with self._failing_the_turn(directory):
            outcome = update_host(
                self._scanner.root,
                directory.repository,
                taken.update,
                [taken.pack] if taken.pack else [],
                label=f"acp-sandbox {run}",
                before_moving=write_ahead,
            )
            if undo and taken.update:
                undo.after_ref_update(directory.path, outcome.made, killed_run)
            self._report.tell_of_conflicts(directory, outcome.notices)
            self._choose_guarded(work)
            self.accept(work, outcome.as_made(taken.refs))
        return taken.changes

    def _choose_guarded(self, work: Work) -> None:
        """Records which hidden and protected files `bring_along` is to write."""
        directory, index, root = work.directory, work.taken.update.index, self._scanner.root
        if not (guarded := directory.left_alone().among(index)):
            return
        from .private_versions import users_own

        with self._failing_the_turn(directory):
            # The host's index has not followed if the user has switched branches meanwhile.
            now = read_host(root, directory.repository).index
            moves = {path: index[path] for path in guarded if now.get(path, ()) == index[path][1]}
            allowed = users_own(root, directory.repository, work.base, work.taken.update, moves)
            left = [directory.prefix + path for path in moves if path not in allowed]
            self._report.tell_of_left_files(left)
            if allowed:
                directory.home.note(guarded=GitUpdate(index=allowed).as_json())

    def bring_along(self, directory: PrivateDirectory) -> list[Change]:
        if directory.home.record.goes_home:
            self._report.tell_of_unhooked(private_submodules.unhook(self._scanner, directory.home))
        changes: list[Change] = []
        if moves := directory.home.guarded_moves:
            from .private_guarded import move_files

            with self._failing_the_turn(directory):
                changes = move_files(self._scanner, directory.path, moves)
                left = {directory.prefix + path for path in moves} - {c.path for c in changes}
                self._report.tell_of_left_files(sorted(left))
                directory.home.note(guarded={})
        return changes

    def _note_versions(self, work: Work) -> None:
        # A commit that changes a protected file is flagged, so the others need not be read.
        if work.taken.changes:
            from .private_versions import note_agents

            note_agents(self._scanner, work)
        history = work.directory.history
        if work.taken.update and history.omitted and any(map(may_be_public, history.secret_paths)):
            from .private_versions import withhold_agents

            withhold_agents(self._scanner, work)

    @contextmanager
    def _failing_the_turn(self, directory: PrivateDirectory) -> Iterator[None]:
        try:
            yield
        except (SandboxError, OSError) as error:
            self._report.fail(directory, error)
