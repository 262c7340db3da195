"""Lets the host's git read the agent's objects without entering the agent's folder.

Git follows symlinks and alternates. In the agent's folder either could lead it to another of the
user's repositories, whose files would then be taken for the agent's work and shown to it. So only
regular files with the names of objects and packs are taken, into a folder of ours. Nothing in them
is trusted: a file need not hold the object that it is named after.
"""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import nofollow
from .launcher import IsolatedGit, git_over
from .repositories import Repository

GIT_MEMORY = 1 << 30  # A few bytes of a delta can ask for any amount.

_MAX_FILES = 500_000
_MAX_COPIED_BYTES = 2 << 30
_LOOSE = re.compile(r"[0-9a-f]{38}|[0-9a-f]{62}")
_PACKED = re.compile(r"[\w-]+\.(?:pack|idx)")


@contextmanager
def git_on_agents_objects(
    root: Path, repository: Repository, private: Path, history: Path
) -> Iterator[IsolatedGit]:
    """Git that reads the objects of the private directory, and those in the folder `history`."""
    with git_over(root, repository, [history], parent=private.parent, memory=GIT_MEMORY) as git:
        _Borrower().take_all(private / "objects", git.folder / "objects")
        yield git


class _Borrower:
    """What is left out, at a limit or because it cannot be read, is later found to be missing."""

    def __init__(self) -> None:
        self._files_left, self._bytes_left = _MAX_FILES, _MAX_COPIED_BYTES

    def take_all(self, source: Path, target: Path) -> None:
        present = set(nofollow.names_in(source))
        # Packs come last, as git removes a loose object only once it is in a pack.
        for folder in (*(f"{byte:02x}" for byte in range(256)), "pack"):
            if folder not in present:
                continue
            pattern = _PACKED if folder == "pack" else _LOOSE
            names = list(filter(pattern.fullmatch, nofollow.names_in(source / folder)))
            (target / folder).mkdir(exist_ok=True)
            with suppress(OSError), nofollow.open_folder(source / folder) as descriptor:
                for name in names[: self._files_left]:
                    self._files_left -= 1
                    with suppress(OSError):
                        self._take(descriptor, name, target / folder / name)

    def _take(self, folder: int, name: str, target: Path) -> None:
        """A hard link costs nothing however large the file is, and pins what kind of file it is."""
        try:
            os.link(name, target, src_dir_fd=folder, follow_symlinks=False)
        except (OSError, NotImplementedError):
            self._copy(folder, name, target)
        if not stat.S_ISREG(target.lstat().st_mode):
            target.unlink()

    def _copy(self, folder: int, name: str, target: Path) -> None:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        with open(descriptor, "rb") as source:
            found = os.fstat(descriptor)
            if not stat.S_ISREG(found.st_mode) or found.st_size > self._bytes_left:
                return
            self._bytes_left -= found.st_size
            with target.open("xb") as copy:
                for _ in range(0, found.st_size, 1 << 20):
                    copy.write(source.read(1 << 20))
