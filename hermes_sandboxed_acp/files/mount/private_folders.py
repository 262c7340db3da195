"""The container's own dependency folders, kept for each workspace between runs.

The host's virtual environment cannot work in the container, and must not be changed from there. So
a folder of our state is mounted over it. That folder starts empty, unless the agent itself made the
one in the workspace: then it starts as a copy, and what the agent installed is still there.
"""

import os
from pathlib import Path

from ...state import folder_key, state_folder, write_atomically
from ..walk import CTIME, INODE, Entry


class PrivateFolder:
    """The private folder for the dependency folder at `path` in the workspace `root`."""

    def __init__(self, root: Path, path: str) -> None:
        # The folders lie side by side under names that we choose. If they were nested as in the
        # workspace, an agent could plant a symlink in one that leads the next mount astray.
        self._parts = ("private", folder_key(root), folder_key(Path(path)))
        self._note = state_folder(*self._parts[:2]) / f"{self._parts[2]}.made-inside"

    def open(self, owner: tuple[int, int]) -> Path:
        """The folder, made if need be, and writable by the container's user."""
        folder = state_folder(*self._parts)
        if os.geteuid() == 0 and folder.stat().st_uid != owner[0]:
            os.chown(folder, *owner)
        return folder

    def note_made_inside(self, entry: Entry) -> None:
        """Record that a container made the workspace's folder, which `entry` describes."""
        write_atomically(self._note, _identity(entry))

    def starts_from(self, entry: Entry) -> bool:
        """Whether to fill it from the workspace's folder, which is still as a container left it."""
        return self._note.exists() and self._note.read_bytes() == _identity(entry)

    def note_copied(self) -> None:
        self._note.unlink(missing_ok=True)


def _identity(entry: Entry) -> bytes:
    return f"format 1: {entry[INODE]} {entry[CTIME]}\n".encode()
