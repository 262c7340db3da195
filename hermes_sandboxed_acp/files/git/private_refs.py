"""Writes refs and the stash into a private git directory, in git's own file formats.

No git is run there, since the agent writes its config. Each move is a compare-and-swap under git's
lock files, so a ref that the agent moves at the same moment keeps the agent's value.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from .private_files import PrivateFiles
from .update import HEAD, STASH, SYMBOLIC, GitState, Stash

_STASH_LOG, _PACKED = "logs/refs/stash", "packed-refs"
_BAD_NAME = re.compile(r"[\x00-\x20\x7f]|\.\.|//|/\.|\.lock(?:/|\Z)|/\Z")
_MAX_REF = 4096
_MAX_LIST = 64 << 20


def presentable(state: GitState) -> GitState:
    """Without the refs whose names git would ignore, and that could not be written safely."""
    return replace(state, refs={n: v for n, v in state.refs.items() if not _BAD_NAME.search(n)})


def files_of(refs: Mapping[str, str], stash: Stash) -> dict[str, bytes]:
    """The files of a new directory that has just these refs."""
    loose = {n: v for n, v in refs.items() if n == HEAD or v.startswith(SYMBOLIC)}
    files = {name: _line(value) for name, value in loose.items()}
    files[_PACKED] = _packed({name: refs[name] for name in refs.keys() - loose.keys()})
    if stash:
        files |= {STASH: _line(stash[0].commit), _STASH_LOG: _stash_log(stash)}
    return files


def is_ref_file(name: str) -> bool:
    return name in (HEAD, _PACKED, _STASH_LOG) or name.startswith("refs/")


def move_refs(
    files: PrivateFiles, moves: Mapping[str, tuple[str, str]], seen: Mapping[str, str]
) -> set[str]:
    """Makes each move whose ref is still where it starts. Returns the refs that are where it ends.

    `seen` are the refs as they were a moment ago, which spares a lock for each that cannot move.
    """
    arrived = {name for name, (_, after) in moves.items() if seen.get(name, "") == after}
    due = [name for name in moves.keys() - arrived if seen.get(name, "") == moves[name][0]]
    if not due:
        return arrived
    with files.locked(_PACKED) as packed_lock:
        packed = _parse_packed(files.read(_PACKED, _MAX_LIST) or b"")
        count = len(packed)
        # A deletion comes first, since it may make room: `a` and `a/b` cannot both exist.
        for name in sorted(due, key=lambda name: (bool(moves[name][1]), name == HEAD)):
            before, after = moves[name]
            # If this fails, the agent's git has locked the ref, or the agent put something there.
            with suppress(OSError), files.locked(name) as lock:
                loose = files.read(name, _MAX_REF)
                if (os.fsdecode(loose).strip() if loose else packed.get(name, "")) == before:
                    lock.commit(_line(after) if after else None)
                    if not after:
                        packed.pop(name, None)
                    arrived.add(name)
        if len(packed) != count:
            packed_lock.commit(_packed(packed))
    return arrived


def move_stash(files: PrivateFiles, before: Stash, after: Stash) -> bool:
    """Says whether the stash is now as `after` has it."""
    if before == after:
        return True
    with files.locked(STASH) as lock:
        log = (files.read(_STASH_LOG, _MAX_LIST) or b"").splitlines()
        commits = [os.fsdecode(line.partition(b" ")[2].partition(b" ")[0]) for line in log]
        if commits[::-1] not in ([entry.commit for entry in side] for side in (before, after)):
            return False
        files.write(_STASH_LOG, _stash_log(after) or None)
        lock.commit(_line(after[0].commit) if after else None)
    return True


def _packed(refs: Mapping[str, str]) -> bytes:
    return os.fsencode("".join(f"{value} {name}\n" for name, value in sorted(refs.items())))


def _parse_packed(content: bytes) -> dict[str, str]:
    rows = re.findall(rb"^([0-9a-f]{40,64}) (\S+)$", content, re.MULTILINE)
    return {os.fsdecode(name): value.decode() for value, name in rows}


def _stash_log(stash: Stash) -> bytes:
    """Git keeps the stash as the log of one ref, oldest first."""
    lines, previous = [], ""
    for commit, message in reversed(stash):
        # Git passes over a line whose time is zero.
        lines.append(f"{previous or '0' * len(commit)} {commit} git <git> 1 +0000\t{message}\n")
        previous = commit
    return os.fsencode("".join(lines))


def _line(value: str) -> bytes:
    return os.fsencode(f"{value}\n")
