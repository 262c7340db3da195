"""Finds the other names of a file. A mount covers one name, so each of them needs its own."""

from collections.abc import Mapping

from ...policy.files.paths import within
from ..walk import DEVICE, INODE, Entry


def hard_links_to(marked: Mapping[str, str], linked: Mapping[str, Entry]) -> dict[str, str]:
    """The unmarked names of the marked files, and of the files in marked folders, each with a rule.

    If `.env` is marked and `notes.txt` is the same inode, this gives
    {"notes.txt": "hard link to .env"}. `linked` are the files that have several names.
    """
    inodes = {path: (entry[DEVICE], entry[INODE]) for path, entry in linked.items()}
    marked_name = {
        inode: path for path, inode in inodes.items() if within(path, marked) is not None
    }
    return {
        path: f"hard link to {marked_name[inode]}"
        for path, inode in inodes.items()
        if inode in marked_name and within(path, marked) is None
    }
