"""A stamp is a short text that changes whenever its file does.

This is no program. It is joined to those that write and list the files of a copied workspace.
"""

from __future__ import annotations

import os
import stat

# Two writes within one tick of the kernel's clock get the same times. So a file that is this fresh
# can change again and keep its stamp.
SETTLE_NS = 20_000_000

# On these, every write moves a file's change time. On tmpfs, one through a mapping may not.
LOCAL_DISKS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "overlay"}


FOLDER_STAMP = f"{stat.S_IFDIR} 0 "


def stamp(status: os.stat_result) -> str:
    """The text "MODE SIZE INODE.MTIME.CTIME". All folders have the same stamp."""
    if stat.S_ISDIR(status.st_mode):
        return FOLDER_STAMP
    times = f"{status.st_mtime_ns}.{status.st_ctime_ns}"
    return f"{status.st_mode} {status.st_size} {status.st_ino}.{times}"


def digest_of_folder(stamps: dict[str, str]) -> str:
    """Of the stamps in one folder, by name. Both sides work it out, and so need not send them."""
    import hashlib  # It is slow to import, and most of the programs do without it.

    names = sorted(stamps)
    text = "/".join([*names, *map(stamps.__getitem__, names)])
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]
