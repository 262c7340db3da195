"""Writes what the user has moved into a private directory in which an agent may be at work.

Each ref, index entry and the stash moves only if it is inside as the base has it. So what the agent
has moved stays its own, and the base advances only by what has arrived.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from . import private_refs, reading
from .history import History
from .private_checkout import LeftAlone, agents_index
from .private_home import Home
from .repositories import Repository
from .update import HEAD, SYMBOLIC, GitState, GitUpdate


def merge_state(
    root: Path,
    repository: Repository,
    home: Home,
    history: History,
    left_alone: LeftAlone,
    *,
    host: GitState,
    wanted: GitState,
    renew_index: bool,
) -> bool:
    """Moves towards `wanted`. Says whether the agent is in a merge or the like of its own.

    Raises FileExistsError, and can be called again, if the agent's git holds a lock.
    """
    base, private = home.base, home.files
    private.check_unlocked("index", "packed-refs")
    index_before = private.identity("index")
    inside = reading.read_private(root, repository, private.folder, history.folder)
    moves = GitUpdate.between(base, wanted)
    if is_busy := inside.unfinished not in ("", base.unfinished):
        # The agent's own merge or rebase relies on these to stay where they are.
        held = (HEAD, base.refs[HEAD].removeprefix(SYMBOLIC))
        refs = {name: pair for name, pair in moves.refs.items() if name not in held}
        moves = replace(moves, refs=refs, index={})

    index = {path: pair for path, pair in moves.index.items() if inside.index.get(path, ()) in pair}
    if index or renew_index:
        entries = inside.after(GitUpdate(index=index)).index
        content, time = agents_index(root, repository, host, entries, left_alone)
        with private.locked("index") as lock:
            if private.identity("index") != index_before:
                raise FileExistsError("the agent's git has just written its index")
            lock.commit(content, time)
    wished = _placeholder_moves(repository, history, inside.refs, host.refs) | dict(moves.refs)
    moved = private_refs.move_refs(private, wished, inside.refs)
    refs = {name: pair for name, pair in moves.refs.items() if name in moved}
    stash = moves.stash if private_refs.move_stash(private, *moves.stash) else ((), ())
    new_base = base.after(GitUpdate(refs, stash, index))
    if not is_busy:
        new_base = replace(new_base, unfinished=wanted.unfinished)
    if new_base != base:
        home.base = new_base
    return is_busy


def _placeholder_moves(
    repository: Repository, history: History, inside: Mapping[str, str], host: Mapping[str, str]
) -> dict[str, tuple[str, str]]:
    """A blob can cease to be hidden. Its replace ref would then make a file read as empty."""
    empty = hashlib.new(reading.hash_name(repository), b"blob 0\0").hexdigest()
    stale = {
        name: (empty, "")
        for name, value in inside.items()
        if value == empty and name.startswith("refs/replace/") and name not in host
    }
    return stale | {name: ("", blob) for name, blob in history.replace_refs().items()}
