"""Which turn a command means."""

import re
from pathlib import Path

from ...errors import SandboxError, UsageError
from .presence import live_runs
from .record import Record, read, readable
from .store import MAX_AGE_DAYS, Store, all_stores, store_of

_WHY_NONE = (
    f"A turn is kept for {MAX_AGE_DAYS} days if it changed something in direct mode, "
    "unless `workspace.undo` is false. `acp-sandbox undo --list` names them."
)


class NoSuchTurn(UsageError):
    def __init__(self, message: str, remedy: str = _WHY_NONE) -> None:
        super().__init__("no_turn", message, remedy)


def workspaces_of(run: str | None, folder: Path) -> list[Path]:
    """The workspace of that run, or else each that has a turn and is or holds `folder`.

    A package has turns of its own, and those of its repository from runs with `--repo`.
    """
    if run is None:
        roots = [root for root in (folder, *folder.parents) if _files(store_of(root), None)]
        if not roots:
            raise NoSuchTurn(f"No direct turn is recorded for {folder}.")
        return roots
    paths = [path for store in all_stores() for path in _files(store, run)]
    runs = sorted({path.name.partition(".")[0] for path in paths})
    if len(runs) > 1:
        remedy = f"Name one of: {', '.join(runs[-10:])}."
        raise NoSuchTurn(f"More than one run begins with {run!r}.", remedy)
    if not paths:
        raise NoSuchTurn(f"No direct turn is recorded for the run {run!r}.")
    return [read(paths[0]).root]


def workspace_of(run: str | None, folder: Path, *, redo: bool = False) -> Path:
    """The one of those whose turn is the next to be taken back, or to be made again."""

    def rank(record: Record) -> tuple[bool, bool, float]:
        if redo:
            return record.unfinished, record.undone, record.stepped
        return record.unfinished, not (record.undone or record.between_turns), record.began

    roots = workspaces_of(run, folder)
    records = [record for root in roots for record in readable(store_of(root))] if roots[1:] else []
    return max(records, key=rank).root if records else roots[0]


def refuse_during_a_turn(root: Path) -> None:
    if working := [other.run for other in live_runs(root) if other.in_turn]:
        message = f"Run {working[0]} is in the middle of a turn in this folder."
        raise SandboxError("turn_running", message, "Wait for that turn to end, or stop it.")


def turns(store: Store, run: str | None) -> list[Record]:
    """The finished turns, oldest first. A damaged one raises, or an older would be taken."""
    records = [read(path) for path in _files(store, run) if path.suffix == ".json"]
    return sorted(records, key=lambda record: (record.began, record.number))


def choose(store: Store, run: str | None, *, redo: bool) -> Record:
    """`undo` goes back one turn each time, and `--redo` forward again, as in an editor."""
    records = turns(store, run)
    is_named = run is not None and "." in run
    if unfinished := [record for record in records if record.unfinished]:
        return unfinished[-1]
    if redo:
        if undone := [record for record in records if record.undone]:
            return max(undone, key=lambda record: record.stepped)
        raise NoSuchTurn("No undone turn is there to redo.", "`acp-sandbox undo --list` has all.")
    _refuse_unknown_turns(store, run)
    done = [record for record in records if not record.undone]
    if chosen := [record for record in done if is_named or not record.between_turns]:
        return chosen[-1]
    if done:
        remedy = f"They may be your own. `acp-sandbox undo {done[-1].name}` takes the latest back."
        raise NoSuchTurn("Only changes that were made between turns are left.", remedy)
    if not records:
        raise NoSuchTurn("There is no turn to take back.")
    latest = max(records, key=lambda record: record.stepped)
    remedy = f"`acp-sandbox undo {latest.name} --redo` makes it again."
    raise NoSuchTurn(f"Nothing is left to take back: {latest.name} is undone already.", remedy)


def _refuse_unknown_turns(store: Store, run: str | None) -> None:
    for record in readable(store, "*.open"):
        if run is None or record.name.startswith(run):
            message = f"What the turn {record.name} changed is not known yet."
            remedy = "If its run is alive, end it. If the folder has too many files, delete some."
            raise SandboxError("undo_refused", message, remedy)


def _files(store: Store, run: str | None) -> list[Path]:
    """`run` is the beginning of a run's id, or RUN.NUMBER. It is never used as a path."""
    beginning, _, number = (run or "").partition(".")
    pattern = rf"{re.escape(beginning)}[^.]*\.{re.escape(number) or '[0-9]+'}\.(json|open)"
    if run is not None and not beginning:
        return []
    return [path for path in store.turns.glob("*") if re.fullmatch(pattern, path.name)]
