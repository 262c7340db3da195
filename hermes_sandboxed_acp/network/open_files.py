"""Keeps a sandbox's connections within the number of files that this process may have open."""

import contextlib
import resource

# This many are left for everything else: the engine, the workspace's files and the audit log.
_RESERVE = 128
_WANTED = 4096


def room_for_sockets(needed: int) -> int:
    """How many sockets may be open. The usual soft limits, 256 and 1,024, are raised when near.

    That waits for the need, because the limit is the whole process's, and that may be Hermes.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return needed
    if soft < _WANTED and needed > soft // 4:
        raised = _WANTED if hard == resource.RLIM_INFINITY else min(_WANTED, hard)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
            soft = raised
    return max(soft - _RESERVE, soft // 2)
