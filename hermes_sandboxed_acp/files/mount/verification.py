"""Confirms, from inside a new container, that its mounts are the planned ones and that they hold.

The engine resolves each path some time after the scan. By then another agent may have swapped a
protected folder for a symlink to `~/.ssh`, which the engine would mount in its place. A share
between us and the engine can also fail the plan with nobody's help: it may fold names, refuse
writes, or lose a mount that lies inside another.

In both cases the container is discarded before anything untrusted has run in it. The two differ
only in what comes next, and neither outcome is a weaker fence:

- Something changed on the host since the scan: `moved`, and the start is tried again.
- Nothing changed, so the next container would fare no better: `MountsCannotHold`, and the sandbox
  works on a copy, which mounts nothing from the workspace.
"""

import os
from pathlib import Path
from stat import S_IFMT, S_ISREG
from typing import NamedTuple

from ...channel.guest_code import guest_source
from ...channel.host import Channel
from ...report import escaping
from .. import nofollow
from ..name_folding import other_spellings
from ..opening import MountsCannotHold, folding_reason
from ..walk import CTIME, DEVICE, INODE, MODE, SIZE, Entry
from .plan import Plan, Planned, moved

_MAX_ANSWER = 16 << 20


class Seen(NamedTuple):
    """One path, as `guest/describe_mounts.py` found it in the container."""

    device: int
    inode: int
    ctime: int
    kind: int
    size: int
    read_only: bool
    may_write: bool


View = dict[str, Seen]


async def verify(plan: Plan, channel: Channel) -> None:
    """Only meaningful before anything untrusted has run in the container."""
    spellings = _other_spellings(plan)
    answer = await channel.call(
        guest_source("describe_mounts.py"), [*plan.mounts, *spellings], limit=_MAX_ANSWER
    )
    try:
        view = {path: Seen(**fields) for path, fields in answer.items()}
    except (AttributeError, TypeError):
        raise moved(str(plan.root)) from None
    for spelling in spellings:
        if spelling in view:
            raise MountsCannotHold(folding_reason(Path(spelling).parent))
    _check_writable(plan, view)
    _check_identity(plan, view)
    _check_nested_mounts(plan, view)


def _other_spellings(plan: Plan) -> list[str]:
    """Paths that must not exist inside, because each would be a way around a mount.

    For a mask on `api/.env` they include `API` and `api/.ENV`.
    """
    guarded = {step for target in plan.mounts for step in _scanned_steps(plan, Path(target))}
    spellings: set[str] = set()
    for path in guarded:
        folder, slash, name = path.rpartition("/")
        spellings.update(folder + slash + spelling for spelling in other_spellings(name))
    return [f"{plan.root}/{path}" for path in sorted(spellings) if path not in plan.tree.entries]


def _check_writable(plan: Plan, view: View) -> None:
    """The workspace, and the private folders in our state, must take writes if the host's do."""
    for target, planned in plan.mounts.items():
        source, seen = planned.mount.source, view.get(target)
        if not seen or planned.mount.read_only or plan.root in source.parents:
            continue
        # A share may refuse writes at its server, with no flag on the mount. Without a share the
        # same refusal comes from the folder's own permissions, which a copy should not get around.
        refused_by_share = not seen.may_write and not _same_inode(planned, seen)
        if (seen.read_only or refused_by_share) and os.access(source, os.W_OK):
            raise MountsCannotHold(f"the engine has only a read-only share of {_shown(source)}")


def _check_identity(plan: Plan, view: View) -> None:
    """Each mount must show the very file that was scanned or made for it."""
    # Nobody else can reach the marker, so it shows whether this engine keeps our inode numbers.
    keeps_inodes = any(
        planned.mount.source == plan.marker and _same_inode(planned, view.get(target))
        for target, planned in plan.mounts.items()
    )
    wrong = [
        planned
        for target, planned in plan.mounts.items()
        if not _is_as_planned(planned, view.get(target), by_inode=keeps_inodes)
    ]
    for planned in wrong:
        if _changed_since_the_scan(plan, planned):
            raise moved(planned.mount.target)
    if wrong:
        target = _shown(wrong[0].mount.target)
        raise MountsCannotHold(f"the engine does not show at {target} what was mounted there")


def _check_nested_mounts(plan: Plan, view: View) -> None:
    """Many engines leave a file system writable if it is mounted inside a read-only folder."""
    for path, seen in view.items():
        if path in plan.mounts or seen.read_only:
            continue
        above = (plan.mounts.get(str(folder)) for folder in Path(path).parents)
        nearest = next(filter(None, above), None)
        if nearest and nearest.mount.read_only:
            raise MountsCannotHold(
                f"{_shown(path)} is a mount of its own, which the engine does not make read-only"
            )


def _is_as_planned(planned: Planned, seen: Seen | None, *, by_inode: bool) -> bool:
    if not seen or seen.kind != S_IFMT(planned.source[MODE]):
        return False
    if planned.mount.read_only and not seen.read_only:
        return False
    return _same_inode(planned, seen) if by_inode else _same_change_time(planned, seen)


def _same_inode(planned: Planned, seen: Seen | None) -> bool:
    scanned = (planned.source[DEVICE], planned.source[INODE])
    return seen is not None and (seen.device, seen.inode) == scanned


def _same_change_time(planned: Planned, seen: Seen) -> bool:
    """For gVisor and virtual machines, which renumber inodes. No program can set a change time."""
    versions = [(planned.source[CTIME], planned.source[SIZE])]
    now = nofollow.status(planned.mount.source)
    if now and now.st_ino == planned.source[INODE]:
        versions.append((now.st_ctime_ns, now.st_size))
    for ctime, size in versions:
        # A share may round times down to a microsecond or a second. A secret written in the same
        # second as its empty mask then differs from it only in size.
        rounded = (ctime, ctime - ctime % 1000, ctime - ctime % 10**9)
        if seen.ctime in rounded and (seen.size == size or not S_ISREG(planned.source[MODE])):
            return True
    return False


def _changed_since_the_scan(plan: Plan, planned: Planned) -> bool:
    """Whether the host changed the mount's source, its target, or a folder on the way to them.

    A swap that was undone again still counts, since each rename sets its folder's change time.
    """
    scanned: dict[Path, Entry] = {
        plan.root: plan.mounts[str(plan.root)].source,
        planned.mount.source: planned.source,
    }
    for end in (planned.mount.source, Path(planned.mount.target)):
        scanned |= {plan.root / step: plan.tree.entries[step] for step in _scanned_steps(plan, end)}
    for path, then in scanned.items():
        now = nofollow.status(path)
        if not now or (now.st_ino, now.st_ctime_ns) != (then[INODE], then[CTIME]):
            return True
    return False


def _scanned_steps(plan: Plan, path: Path) -> list[str]:
    """The entries of the scan that lead to `path`: `a` and `a/b` for `ROOT/a/b`."""
    if not path.is_relative_to(plan.root):
        return []
    names = path.relative_to(plan.root).parts
    steps = ("/".join(names[:depth]) for depth in range(1, len(names) + 1))
    return [step for step in steps if step in plan.tree.entries]


def _shown(path: Path | str) -> str:
    return escaping.line(str(path))
