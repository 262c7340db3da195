"""The container's own dependency folders, kept per workspace between runs."""

import os
from pathlib import Path

from ...state import folder_key, state_folder, write_atomically
from ..walk import CTIME, INODE, Entry


class PrivateFolder:
    def __init__(self, root: Path, path: str) -> None:
        # Side by side under names of ours, so that none lies in a folder that an agent has written.
        self._parts = ("private", folder_key(root), folder_key(Path(path)))
        self._note = state_folder(*self._parts[:2]) / f"{self._parts[2]}.made-inside"

    def open(self, owner: tuple[int, int]) -> Path:
        folder = state_folder(*self._parts)
        if os.geteuid() == 0 and folder.stat().st_uid != owner[0]:
            os.chown(folder, *owner)
        return folder

    def note_made_inside(self, entry: Entry) -> None:
        """The folder in the workspace is a container's work, so the next container starts from a copy of it."""
        write_atomically(self._note, _identity(entry))

    def starts_from(self, entry: Entry) -> bool:
        """False once the host has remade the folder, or the copy has been made."""
        return self._note.exists() and self._note.read_bytes() == _identity(entry)

    def note_copied(self) -> None:
        self._note.unlink(missing_ok=True)


def _identity(entry: Entry) -> bytes:
    return f"format 1: {entry[INODE]} {entry[CTIME]}\n".encode()
