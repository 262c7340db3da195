"""The wording of what a turn did: its files, its commits, and how to take it back.

File names, ref names and commit subjects are the agent's text, so each is escaped and cut short.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..policy.files.paths import within
from ..policy.secrets.redaction import Redactor
from ..records import Commit, RefChange, TurnResult, Undoable
from . import escaping

_MOST_FILES = 6
_MOST_REFS = 4
_MOST_COMMITS = 3
_MOST_IN_A_LINE = 3
_MAX_TEXT = 100
_MAX_SUBJECT = 200
_REF_KINDS = {"refs/heads/": "branch", "refs/tags/": "tag"}


def redacted(ref: RefChange, redactor: Redactor) -> RefChange:
    """Redaction comes first, because the cut could leave half a key that it would not know."""
    redact = redactor.redact
    commits = tuple(Commit(c.id, redact(c.subject)[:_MAX_SUBJECT]) for c in ref.commits)
    return replace(
        ref,
        repository=redact(ref.repository),
        ref=redact(ref.ref),
        before=redact(ref.before),
        after=redact(ref.after),
        commits=commits,
    )


def work_done(result: TurnResult, redactor: Redactor, *, elsewhere: Path | None = None) -> str:
    """A direct turn in a few lines. `elsewhere` is the workspace, if the user is not at its top."""
    changes = _redacted_changes(result, redactor)
    lines = []
    if changes:
        place = f" in {_text(str(elsewhere))}" if elsewhere else ""
        lines.append(f"Changed {counted(len(changes), 'file')}{place}:")
        lines += file_lines(changes, _MOST_FILES)
    if result.refs:
        lines += ["In git:", *_ref_lines(result)]
    if result.undo:
        lines += ["   ".join(_commands(result, result.undo)), *_limits(result.undo, redactor)]
    return "\n".join(filter(None, lines))


def work_in_brief(result: TurnResult, redactor: Redactor) -> str:
    """For a front that shows it after every turn: what changed in a line, then how to undo it."""
    if not (result.undo and (changed := changed_in_brief(result, redactor))):
        return ""
    # Under Hermes a command has its full path, so two would not fit in a line.
    return "\n".join([changed, *_commands(result, result.undo), *_limits(result.undo, redactor)])


def changed_in_brief(result: TurnResult, redactor: Redactor) -> str:
    """The turn's files and refs in one line, or nothing if it changed none."""
    changes = _redacted_changes(result, redactor)
    sentences = []
    if changes:
        named = [f"{change} {_text(path)}" for path, change in _deletions_first(changes)]
        sentences.append(f"Changed {counted(len(changes), 'file')}: {_in_a_line(named)}.")
    if result.refs:
        sentences.append(f"In git: {_in_a_line([*map(describe_ref, result.refs)], '; ')}.")
    return " ".join(sentences)


def brief_report(result: TurnResult, redactor: Redactor) -> str:
    """All that follows an agent's reply in an editor or in Hermes. It is often empty."""
    parts = (work_in_brief(result, redactor), redactor.redact(result.notice))
    return "\n".join(filter(None, parts))


def work_in_review(result: TurnResult) -> str:
    return "\n".join(["In git, once applied:", *_ref_lines(result)]) if result.refs else ""


def lost_history(refs: Sequence[RefChange]) -> list[RefChange]:
    """Each branch, tag or stash that no longer has what it had."""
    return [ref for ref in refs if ref.change in ("deleted", "rewritten")]


def lost_history_notice(refs: Sequence[RefChange], undo: Undoable | None) -> str:
    """For every front. Give `undo` where no summary of the turn names that command."""
    if not (lost := lost_history(refs)):
        return ""
    lines = [f"  {_name(ref)} was {ref.change}; it was at {short(ref.before)}" for ref in lost]
    lines = ["The agent deleted or rewrote history:", *_first(lines, _MOST_REFS)]
    if undo:
        lines.append(f"`acp-sandbox undo {undo.turn}` takes the turn back.")
    return "\n".join(lines)


def file_lines(changes: Sequence[tuple[str, str]], most: int) -> list[str]:
    """One line for each path and its change."""
    shown = _deletions_first(changes)[:most]
    lines = [f"  {change:8} {_text(path)}" for path, change in shown]
    if len(changes) > most:
        kinds = [change for _, change in changes]
        totals = ", ".join(f"{kinds.count(kind):,} {kind}" for kind in sorted(set(kinds)))
        lines.append(f"  and {len(changes) - most:,} more (in all: {totals})")
    return lines


def describe_ref(ref: RefChange) -> str:
    """Such as "branch fix created, 2 new commits"."""
    target = f" to {short(ref.after)}" if ref.change == "switched" else ""
    commits = f", {counted(ref.new_commits, 'new commit')}" if ref.new_commits else ""
    return f"{_name(ref)} {ref.change}{target}{commits}"


def short(value: str) -> str:
    """An object's id or a ref's name, as git would show it."""
    if re.fullmatch("[0-9a-f]{40,64}", value):
        return value[:8]
    return _text(re.sub("^(ref: )?refs/(heads/)?", "", value)) or "none"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _ref_lines(result: TurnResult) -> list[str]:
    refs, lines, listed = result.refs, [], set()
    for ref in refs[:_MOST_REFS]:
        lines.append(f"  {describe_ref(ref)}")
        commits = [commit for commit in ref.commits[:_MOST_COMMITS] if commit not in listed]
        lines += [f"    {short(commit.id)} {_text(commit.subject)}" for commit in commits]
        listed.update(commits)
    if len(refs) > _MOST_REFS:
        log = f"`acp-sandbox log {result.run_id}`"
        lines.append(f"  and {len(refs) - _MOST_REFS:,} more: see {log}")
    return lines


def _redacted_changes(result: TurnResult, redactor: Redactor) -> list[tuple[str, str]]:
    return [(redactor.redact(change.path), change.change) for change in result.changes or ()]


def _deletions_first(changes: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """They matter most, and only the start of a long list is shown."""
    return sorted(changes, key=lambda change: change[1] != "deleted")


def _in_a_line(items: Sequence[str], separator: str = ", ") -> str:
    more = len(items) - _MOST_IN_A_LINE
    return separator.join(items[:_MOST_IN_A_LINE]) + (f" and {more:,} more" if more > 0 else "")


def _commands(result: TurnResult, undo: Undoable) -> list[str]:
    """There are none if all that the turn changed is beyond `undo`."""
    paths, lost = [change.path for change in result.changes or ()], set(undo.not_covered)
    if lost and not result.refs and all(within(path, lost) is not None for path in paths):
        return []
    return [f"To see it: acp-sandbox diff {undo.turn}", f"To undo it: acp-sandbox undo {undo.turn}"]


def _limits(undo: Undoable, redactor: Redactor) -> list[str]:
    lines = []
    if undo.not_covered:
        names = [_text(redactor.redact(path)) for path in undo.not_covered]
        lines.append(f"Undo does not cover: {_in_a_line(names)}")
    if undo.other_runs:
        lines.append(f"The work of run {', '.join(undo.other_runs)} may be mixed in.")
    return lines


def _name(ref: RefChange) -> str:
    place = f" in {_text(ref.repository)}" if ref.repository else ""
    for prefix, kind in _REF_KINDS.items():
        if ref.ref.startswith(prefix):
            return f"{kind} {_text(ref.ref.removeprefix(prefix))}{place}"
    return f"{short(ref.ref)}{place}"


def _first(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"  and {len(lines) - most:,} more"]


def _text(text: str) -> str:
    return escaping.line(text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}…")
