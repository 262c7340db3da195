"""Narrows a look at the copy to the folders that may have changed, where the host can see the copy.

It only chooses what the container is asked about. `../folder_watch.py` says when that is all.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from .. import nofollow
from ..folder_watch import FolderWatch
from ..walk import MAX_DEPTH

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class CopyWatch:
    """Make it while no agent runs. Each method blocks."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._watch = folder, FolderWatch(folder)
        self.close = self._watch.close
        self._watch_every_folder()

    def is_quiet(self) -> bool:
        """Whether nothing has happened since the last look, but perhaps through a mapping."""
        return self._watch.is_quiet()

    def suspects(self) -> set[str] | None:
        if (suspects := self._watch.suspects()) is None:
            self._watch_every_folder()
        return suspects

    def keep_suspecting(self, folders: Iterable[str]) -> None:
        self._watch.keep_suspecting(folders)

    def _watch_every_folder(self) -> None:
        """Those that never come back too, because a hard link in one can change any file."""
        try:
            with nofollow.open_folder(self._folder) as top:
                self._visit(top, ".", "")
        except OSError:
            self._watch.close()

    def _visit(self, parent: int, name: str, path: str) -> None:
        if path.count("/") > MAX_DEPTH or not self._watch.is_open:
            return self._watch.close()
        descriptor = os.open(name, _FOLDER, dir_fd=parent)
        try:
            self._watch.add(path, descriptor)
            with os.scandir(descriptor) as items:
                folders = [item.name for item in items if item.is_dir(follow_symlinks=False)]
            for name in folders:
                self._visit(descriptor, name, f"{path}/{name}" if path else name)
        finally:
            os.close(descriptor)
