"""Deals with the work that a private directory still holds when its run is over.

    it holds                        then
    work that was never taken       the next run in the folder delivers it
    an unfinished merge or rebase   it stays for the next direct run
    what cannot go to the host      it is set aside, and the user is told how to fetch it

So a directory is never emptied while it has commits that are nowhere else (G6).
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...records import Change
from ...report.reporter import Reporter
from ..changes.merge import join_reasons
from ..location import owner_of
from ..scan.scanner import WorkspaceScanner
from . import private_pool, private_submodules
from .private_delivery import Delivery
from .private_directory import PrivateDirectory
from .private_home import Home
from .private_report import GitReport
from .reading import hash_name
from .repositories import Repository, locate

if TYPE_CHECKING:
    from ..undo.recorder import UndoRecorder


def finish_earlier_runs(
    scanner: WorkspaceScanner, reporter: Reporter, undo: "UndoRecorder | None"
) -> list[Change]:
    """Returns the files that their commits have flagged, and those that are written."""
    found: list[Change] = []
    for homes in _left_with_work(scanner.root, reporter):
        # That run's refusals and failures are told, and must not fail a turn of this one.
        report = GitReport(reporter, "direct", of_earlier_run=True)
        delivery, directories = Delivery(scanner, report, undo), []
        try:
            for home in homes:
                record, now = home.record, locate(scanner.root, home.record.path)
                if record.goes_home and now and str(now.common) == record.common:
                    directories.append(PrivateDirectory(scanner, reporter, now, home))
            changes = [c for work in delivery.take(directories) for c in delivery.deliver(work)]
            changes += [c for directory in directories for c in delivery.bring_along(directory)]
            report.tell_of_killed_run(homes[0].record.run_id, changes)
            origin = f"left unreported by run {homes[0].record.run_id}"
            found += [replace(c, reason=join_reasons(c.reason, origin)) for c in changes]
            for home in homes:
                if not put_to_rest(home, report):
                    give_up(home, report)
        except OSError as error:
            _tell_of(error, reporter)
    return found


def set_aside_unfinished(root: Path, reporter: Reporter) -> None:
    """For `undo`: once the files of a merge are taken back, no run should go on with it."""
    for homes in _left_with_work(root, reporter):
        try:
            for home in homes:
                if home.record.unfinished:
                    give_up(home, GitReport(reporter, "direct"))
        except OSError as error:
            _tell_of(error, reporter)


def put_to_rest(home: Home, report: GitReport) -> bool:
    """Ends a directory's run. False, and nothing is done, if its work has yet to be delivered."""
    record = home.record
    private_submodules.set_aside_commits(home, report)
    if record.goes_home and (home.signature() != record.settled or record.guarded):
        return False
    # An unfinished merge is of use to a later run only if its files are in the user's folder.
    if record.refused or (record.unfinished and record.mode != "direct"):
        give_up(home, report)
    home.note(goes_home=False)
    return True


def give_up(home: Home, report: GitReport) -> None:
    """Empties a directory. If it holds work, that is moved to where the user can fetch it."""
    record = home.record
    private_submodules.set_aside_commits(home, report)
    if home.holds_work() and home.files.folder.is_dir():
        common = Path(record.common)
        destination = private_pool.set_aside_folder(record.run_id, record.path)
        home.set_aside(destination, hash_name(Repository(common, common)))
        os.utime(destination)
        report.tell_of_setting_aside(record, destination)
    home.empty()


def _left_with_work(root: Path, reporter: Reporter) -> Iterator[list[Home]]:
    """The directories of each idle slot, parents first, locked until the next are asked for."""
    for slot in private_pool.idle_slots(root):
        try:
            records = sorted(slot.records().items(), key=lambda item: len(item[1].path))
        except OSError as error:
            _tell_of(error, reporter)
            continue
        if homes := [Home(*item, owner_of(root)) for item in records if item[1].may_hold_work]:
            yield homes


def _tell_of(error: OSError, reporter: Reporter) -> None:
    reporter.tell(f"An earlier run may have left git work behind, which stays as it is: {error}.")
