"""`acp-sandbox undo`: take a direct turn back, or make it again. `diff` shows one through here."""

import contextlib
import os
import sys
import time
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
from ..files.git import private_leftovers
from ..files.undo import contents, finding, hiding, killed
from ..files.undo.record import Record, Step
from ..files.undo.recorder import UndoRecorder
from ..files.undo.restore import Choices, Restoration, Restored
from ..files.undo.store import Store, store_of
from ..policy.files.paths import within
from ..policy.secrets.redaction import Redactor
from ..report import escaping
from ..report.notices import turn_notice
from ..report.reporter import Reporter
from ..report.work_done import counted, file_lines, short
from .apply import known_credentials
from .options import ConfigSource, config_options
from .output import say
from .review_options import chosen_folder, paths_in, run_argument, workspace_option

_MOST_NAMED = 10


@click.command("undo")
@run_argument
@workspace_option
@config_options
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
    run: str | None, workspace: Path | None, config: ConfigSource, as_list: bool, **flags: bool
) -> None:
    """Take back a turn that was made in direct mode.

    It takes this folder's latest turn that is not undone yet, or that of RUN; RUN.NUMBER names one
    turn. So a second `undo` goes further back, and --redo goes forward again. One fault stops all
    of it. If it is interrupted, run it again.
    """
    _leave_deleted_folder()
    settings, choices = config.load(), Choices(**flags)
    redactor = known_credentials(settings, config)
    rules = _scanned(finding.workspace_of(run, chosen_folder(settings, workspace)), settings)
    if as_list:
        with _opened(rules, redactor) as store:
            for record in finding.turns(store, run):
                click.echo(escaping.line(_list_line(record)))
        return
    finding.refuse_during_a_turn(rules.root)
    with contextlib.closing(Reporter(redactor, say)) as reporter:
        _bring_in_commits_of_killed_runs(rules, settings, reporter)
        with _opened(rules, redactor) as store:
            finding.refuse_during_a_turn(rules.root)  # No turn can begin while we hold the lock.
            record = finding.choose(store, run, redo=choices.redo)
            hiding.forget_hidden(record, rules.scanner)
            restored = Restoration(store, record, rules, redactor, choices).carry_out()
        if record.undone:
            private_leftovers.set_aside_unfinished(rules.root, reporter)
    say(redactor.redact("\n".join(_what_was_done(record, restored))))


def print_turn(
    run: str | None,
    folder: Path,
    settings: Settings,
    config: ConfigSource,
    paths: Sequence[str] = (),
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
    if sys.stdout.isatty():
        patch = escaping.terminal(patch.decode(errors="backslashreplace")).encode()
    sys.stdout.buffer.write(patch)
    sys.stdout.buffer.flush()

    state = "has been undone" if record.undone else "is in your folder already"
    lines = [f"This is the direct turn {record.name}, which {state}.", *_ref_lines(record.turn)]
    if record.flagged:
        lines.append(f"Your machine may run these without asking:\n{listed(record.flagged)}")
    lacking = dict.fromkeys(
        record.turn.edits.keys() - edits.keys(), "it is too much to show, or not known"
    )
    if lacking := lacking | record.uncovered:
        lines.append(f"These changed too, and the patch lacks them:\n{listed(lacking)}")
    say(redactor.redact("\n".join(lines)))
    return True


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
    rules = ChangeRules(settings.workspace, root, settings.sources.config_file)
    rules.scan()
    return rules


@contextlib.contextmanager
def _opened(rules: ChangeRules, redactor: Redactor) -> Iterator[Store]:
    store = store_of(rules.root)
    with store.locked():
        killed.complete_killed_turns(rules.scanner, store, redactor)
        yield store


def _bring_in_commits_of_killed_runs(
    rules: ChangeRules, settings: Settings, reporter: Reporter
) -> None:
    """Otherwise the next run would deliver them, after their files have been taken back."""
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


def _list_line(record: Record) -> str:
    files = sum(1 for edit in record.turn.edits.values() if edit.change)
    refs = sum(len(update.refs) for update in record.turn.updates.values())
    marks = {
        "between turns": record.between_turns,
        "killed": record.killed,
        "undone": record.undone,
        "unfinished": record.unfinished,
    }
    parts = [counted(files, "file"), counted(refs, "ref"), *(m for m in marks if marks[m])]
    return f"{record.name}  {_when(record)}  {', '.join(parts)}"


def _when(record: Record) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(record.began))


def _what_was_done(record: Record, restored: Restored) -> Iterator[str]:
    verb, place = "Took back" if record.undone else "Made again", escaping.line(str(record.root))
    yield f"{verb} the turn {record.name} of {_when(record)} in {place}:"
    edits = sorted(restored.step.edits.items())
    words = {"created": "restored", "modified": "restored"} if record.undone else {}
    changes = [(path, words.get(edit.change, edit.change)) for path, edit in edits if edit.change]
    lines = file_lines(changes, _MOST_NAMED)
    yield from [*lines, *_ref_lines(restored.step)] or ["  No file needed changing."]
    if left := record.not_covered | restored.skipped:
        yield f"These were left as they are:\n{listed(left, _MOST_NAMED)}"
    if restored.flagged:
        yield f"Your machine may run these without asking:\n{listed(restored.flagged, _MOST_NAMED)}"
    if record.others:
        yield f"Run {', '.join(record.others)} worked here meanwhile, so its work may be mixed in."
    if record.killed and record.undone:
        yield "The run was killed, so a file that you deleted since may be back too."
    option = " --redo" if record.undone else ""
    yield f"To reverse this: acp-sandbox undo {record.name}{option}"


def _ref_lines(step: Step) -> list[str]:
    lines = []
    for dotgit, update in step.updates.items():
        prefix = dotgit.removesuffix(".git")
        for ref, (before, after) in update.refs.items():
            lines.append(f"{prefix}{short(ref)}: {short(before)} -> {short(after)}")
        if update.stash[0] != update.stash[1]:
            lines.append(f"{prefix}stash: {len(update.stash[0])} -> {len(update.stash[1])} entries")
        if update.index:
            lines.append(f"{prefix}index: {counted(len(update.index), 'path')}")
    shown = [f"  git      {escaping.line(line)}" for line in lines[:_MOST_NAMED]]
    return shown + [f"  and {len(lines) - len(shown):,} more"] * (len(lines) > len(shown))
