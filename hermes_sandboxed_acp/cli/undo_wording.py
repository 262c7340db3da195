"""What `undo` and `diff` say about a recorded turn."""

import time
from collections.abc import Iterator

from ..files.changes.refusal import listed
from ..files.undo.record import Record, Step
from ..files.undo.restore import Restored
from ..report import escaping
from ..report.work_done import counted, file_lines, short

_MOST_NAMED = 10


def list_line(record: Record) -> str:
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


def what_was_done(record: Record, restored: Restored) -> Iterator[str]:
    verb, place = "Took back" if record.undone else "Made again", escaping.line(str(record.root))
    yield f"{verb} the turn {record.name} of {_when(record)} in {place}:"
    edits = sorted(restored.step.edits.items())
    words = {"created": "restored", "modified": "restored"} if record.undone else {}
    changes = [(path, words.get(edit.change, edit.change)) for path, edit in edits if edit.change]
    lines = file_lines(changes, _MOST_NAMED)
    if modes := [sides for sides in restored.step.folder_modes.values() if None not in sides]:
        lines.append(f"  mode of  {counted(len(modes), 'folder')}")
    yield from [*lines, *git_lines(restored.step)] or ["  No file needed changing."]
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


def git_lines(step: Step) -> list[str]:
    lines = []
    for dotgit, update in step.updates.items():
        prefix = dotgit.removesuffix(".git")
        for ref, (before, after) in update.refs.items():
            lines.append(f"{prefix}{short(ref)}: {short(before)} -> {short(after)}")
        if update.stash[0] != update.stash[1]:
            old, new = ({entry.commit for entry in side} for side in update.stash)
            lines.append(f"{prefix}stash: {len(new - old):,} added, {len(old - new):,} dropped")
        if update.index:
            lines.append(f"{prefix}index: {counted(len(update.index), 'path')}")
    shown = [f"  git      {escaping.line(line)}" for line in lines[:_MOST_NAMED]]
    return shown + [f"  and {len(lines) - len(shown):,} more"] * (len(lines) > len(shown))
