"""A stamp is a short text that changes whenever its file does.

This is no program. It is joined to those that write and list the files of a copied workspace.
"""

from __future__ import annotations

import os
import stat

# Two writes within one tick of the kernel's clock get the same times. So a file that is this fresh
# can change again and keep its stamp.
SETTLE_NS = 20_000_000


def stamp(status: os.stat_result) -> str:
    """The text "MODE SIZE INODE.MTIME.CTIME". All folders have the same stamp."""
    if stat.S_ISDIR(status.st_mode):
        return f"{stat.S_IFDIR} 0 "
    times = f"{status.st_mtime_ns}.{status.st_ctime_ns}"
    return f"{status.st_mode} {status.st_size} {status.st_ino}.{times}"
