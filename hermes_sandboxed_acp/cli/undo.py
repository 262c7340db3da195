"""`acp-sandbox undo`: take a direct turn back, or make it again. `diff` shows one through here."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import click

from ..config.schema import Settings
from ..errors import UsageError
from ..files.changes.edits import MAX_REVIEW_BYTES, Edit
from ..files.changes.patch_writer import make_patch
from ..files.changes.refusal import listed
from ..files.changes.rules import ChangeRules
from ..files.changes.selection import Wanted
from ..files.copy.content_store import ContentStore
from ..files.enclosing import remember_planted
from ..files.git import private_leftovers
from ..files.mount.recovery import report_killed_runs
from ..files.undo import contents, finding, hiding, killed
from ..files.undo.record import Record
from ..files.undo.recorder import UndoRecorder
from ..files.undo.restore import Choices, Restoration
from ..files.undo.store import Store, store_of
from ..policy.files.paths import within
from ..policy.secrets.redaction import Redactor
from ..report import escaping
from ..report.notices import turn_notice
from ..report.reporter import Reporter
from ..turns.workspace_layers import in_workspace
from .apply import known_credentials
from .options import ConfigSource, config_options, reveal_option
from .output import say
from .patch_output import PatchOutput
from .review_options import chosen_folder, paths_in, run_argument, workspace_option
from .undo_wording import git_lines, list_line, what_was_done


@click.command("undo")
@run_argument
@workspace_option
@config_options
@reveal_option
@click.option("--redo", is_flag=True, help="Make the turn that was last undone again.")
@click.option("--list", "as_list", is_flag=True, help="List the recorded turns, the latest last.")
@click.option(
    "--skip-refused", is_flag=True, help="Leave what you have changed since, and do the rest."
)
@click.option(
    "--force", is_flag=True, help="Also replace files that you have changed. Yours are kept."
)
@click.option(
    "--allow-executable",
    is_flag=True,
    help="With --redo, accept files that your machine may run by itself.",
)
def command(
    run: str | None,
    workspace: Path | None,
    config: ConfigSource,
    reveal: tuple[str, ...],
    as_list: bool,
    **flags: bool,
) -> None:
    """Take back a turn that was made in direct mode.

    It takes this folder's latest turn that is not undone yet, or that of RUN; RUN.NUMBER names one
    turn. So a second `undo` goes further back, and --redo goes forward again. One fault stops all
    of it. If it is interrupted, run it again.
    """
    _leave_deleted_folder()
    settings, choices = config.load(flags={"workspace.reveal": list(reveal)}), Choices(**flags)
    redactor = known_credentials(settings, config)
    folder = chosen_folder(settings, workspace)
    if as_list:
        return _print_list(run, folder, settings, redactor)
    rules = _scanned(finding.workspace_of(run, folder, redo=choices.redo), settings)
    finding.refuse_during_a_turn(rules.root)
    with contextlib.closing(Reporter(redactor, say)) as reporter:
        _finish_killed_runs(rules, settings, reporter)
        with _opened(rules, redactor) as store:
            finding.refuse_during_a_turn(rules.root)  # No turn can begin while we hold the lock.
            record = finding.choose(store, run, redo=choices.redo)
            hiding.forget_hidden(record, rules.scanner)
            restored = Restoration(store, record, rules, redactor, choices).carry_out()
        if record.undone:
            private_leftovers.set_aside_unfinished(rules.root, reporter)
    say(redactor.redact("\n".join(what_was_done(record, restored))))


def print_turn(
    run: str | None,
    folder: Path,
    settings: Settings,
    config: ConfigSource,
    paths: Sequence[str] = (),
    output: PatchOutput | None = None,
) -> bool:
    """Prints a direct turn as a patch. False if there is no such turn."""
    try:
        rules = _scanned(finding.workspace_of(run, folder), settings)
    except finding.NoSuchTurn:
        return False
    redactor = known_credentials(settings, config)
    with _opened(rules, redactor) as store, contextlib.closing(ContentStore()) as fetched:
        records = finding.turns(store, run)
        if not records:
            return False
        standing = [record for record in records if not (record.undone or record.between_turns)]
        record = (standing or records)[-1]
        hiding.forget_hidden(record, rules.scanner)
        wanted = Wanted(paths_in(record.root, paths))
        record.turn.edits = {p: e for p, e in record.turn.edits.items() if wanted.covers(p)}
        edits = _fetch_edits(record, store, fetched)
        patch = make_patch(record.root, edits, fetched.read)
    (output or PatchOutput()).print(patch, record.flagged, record.root)

    state = "has been undone" if record.undone else "is in your folder already"
    lines = [f"This is the direct turn {record.name}, which {state}.", *git_lines(record.turn)]
    if record.flagged:
        lines.append(f"Your machine may run these without asking:\n{listed(record.flagged)}")
    lacking = dict.fromkeys(
        record.turn.edits.keys() - edits.keys(), "it is too much to show, or not known"
    )
    if lacking := lacking | record.uncovered:
        lines.append(f"These changed too, and the patch lacks them:\n{listed(lacking)}")
    say(redactor.redact("\n".join(lines)))
    return True


def _print_list(run: str | None, folder: Path, settings: Settings, redactor: Redactor) -> None:
    records = []
    for root in finding.workspaces_of(run, folder):
        with _opened(_scanned(root, settings), redactor) as store:
            records += finding.turns(store, run)
    for record in sorted(records, key=lambda record: record.began):
        place = "" if record.root == folder else f"  in {record.root}"
        click.echo(escaping.line(list_line(record) + place))


def _leave_deleted_folder() -> None:
    """The turn may have deleted the very folder that the user's shell is in."""
    try:
        os.getcwd()
    except FileNotFoundError:
        was = Path("/", os.environ.get("PWD", ""))
        os.chdir(next(folder for folder in (was, *was.parents) if folder.is_dir()))


def _scanned(root: Path, settings: Settings) -> ChangeRules:
    if not root.is_dir():
        message = f"The turn was made in {root}, which is no longer there."
        raise UsageError("workspace_gone", message, "Move the folder back, or make it again.")
    workspace = in_workspace(settings, root).workspace
    rules = ChangeRules(workspace, root, settings.sources.config_file)
    rules.scan()
    return rules


@contextlib.contextmanager
def _opened(rules: ChangeRules, redactor: Redactor) -> Iterator[Store]:
    store = store_of(rules.root)
    with store.locked():
        killed.complete_killed_turns(rules.scanner, store, redactor)
        yield store


def _finish_killed_runs(rules: ChangeRules, settings: Settings, reporter: Reporter) -> None:
    """Reports their changes and brings in their commits, as the next run would.

    That run would otherwise deliver commits whose files are gone, and take what we have restored
    for the killed agent's work.
    """
    remember_planted(rules.root, report_killed_runs(rules.scanner, reporter))
    recorder = UndoRecorder(rules.scanner, reporter, replace(settings.workspace, undo=True))
    found = private_leftovers.finish_earlier_runs(rules.scanner, reporter, recorder)
    if notice := turn_notice(found, reporter.take_denials(), reporter.run_id):
        reporter.tell(notice)
    if found:
        rules.scan()


def _fetch_edits(record: Record, store: Store, fetched: ContentStore) -> dict[str, Edit]:
    """The edits of which both sides are there, as far as they fit in a patch."""
    edits, room = {}, MAX_REVIEW_BYTES
    for path, edit in sorted(record.turn.edits.items()):
        size = sum(side.size for side in (edit.before, edit.after) if side)
        if within(path, record.uncovered) is None and size <= room:
            edits[path], room = edit, room - size
    sides = {path: [s for s in (e.before, e.after) if s and s.digest] for path, e in edits.items()}
    contents.fetch(record, store, (side for both in sides.values() for side in both), fetched)
    return {p: edit for p, edit in edits.items() if all(s.digest in fetched for s in sides[p])}
