"""Confirms that the engine mounted what was scanned: it resolves paths later, when one may have become a symlink."""

from stat import S_IFMT
from typing import Any

from ...channel.guest_code import guest_source
from ...channel.host import Channel
from .. import nofollow
from ..walk import CTIME, DEVICE, INODE, MODE
from .plan import Plan, Planned, moved


async def verify(plan: Plan, channel: Channel) -> None:
    """Only meaningful before anything untrusted has run in the container."""
    answer = await channel.call(guest_source("describe_mounts.py"), list(plan.mounts))
    if not isinstance(answer, list) or len(answer) != len(plan.mounts):
        raise moved(str(plan.root))
    seen = list(zip(plan.mounts.values(), answer, strict=True))
    for planned, found in seen:
        if not isinstance(found, list) or len(found) != 5:
            raise moved(planned.mount.target)
    # Nobody else can reach the marker, so it shows whether this engine keeps the host's inode numbers.
    same_numbers = all(
        _same_inode(planned, found)
        for planned, found in seen
        if planned.mount.source == plan.marker
    )
    for planned, found in seen:
        same = _same_inode(planned, found) if same_numbers else _same_change_time(planned, found)
        if (
            not same
            or found[3] != S_IFMT(planned.source[MODE])
            or (planned.mount.read_only and not found[4])
        ):
            raise moved(planned.mount.target)


def _same_inode(planned: Planned, found: list[Any]) -> bool:
    return found[:2] == [planned.source[DEVICE], planned.source[INODE]]


def _same_change_time(planned: Planned, found: list[Any]) -> bool:
    """For gVisor and virtual machines. No program can set a change time."""
    times = [planned.source[CTIME]]
    if (now := nofollow.status(planned.mount.source)) and now.st_ino == planned.source[INODE]:
        times.append(now.st_ctime_ns)
    return any(found[2] in (time, time - time % 1000, time - time % 10**9) for time in times)
