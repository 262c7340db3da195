"""Keeps a git directory in a container that cannot mount it equal to a private directory.

    the private directory, and its history --items--> the `.git`, with the history inside it
    the private directory <--install-- drafts <--fetch-- what changed there, but for the history

This module only carries files, and understands none of them. What comes back is as untrusted as
what an agent writes into a mounted directory, and is read by the same code. It is bounded here in
size and number, and becomes nothing but plain files and folders below the private directory.
"""

import asyncio
import contextlib
import os
import shutil
import stat
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from pathlib import Path

from ...channel.host import Channel
from ...policy.files.names import fold
from ..changes.edits import CHUNK, path_fault
from ..changes.host_files import located, open_file, status_of
from ..git.history import History
from ..walk import MODE, Entry, entry_of, walk
from . import transfer
from .transfer import Item, Status

HISTORY = "history"  # The history is this folder of the git directory.
ALTERNATES = f"../{HISTORY}"  # Git leaves what it borrows alone, so `git gc` does not repack it.

# These are never read on the host, and can be as large as the history.
SKIPPED = (HISTORY, "lfs", "modules", "objects/info/commit-graph", "objects/info/commit-graphs")

MAX_NAMES = 100_000
MAX_BYTES = 1 << 30
LARGE_PACK_BYTES = 8 << 20

_REFLOGS = ("logs/refs/heads/", "logs/refs/remotes/", "logs/refs/tags/")
_KINDS = (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)
_FOLDER: Entry = (stat.S_IFDIR, 0, 0, 0, 0, 0, 0)  # A folder's times say nothing of interest.


class Mirror:
    """The `.git` at `path` in one container, and its private directory `folder` on the host."""

    def __init__(self, root: Path, path: str, folder: Path, history: History) -> None:
        self._root, self._path, self.folder, self._history = root, path, folder, history
        # Each name has its status on the host and its stamp inside, from when the two were equal.
        self._statuses: dict[str, Entry] = {}
        self._stamps: dict[str, str] = {}
        self.history_stamps: dict[str, str] = {}  # of the files that we last put there
        self._sent_history: set[str] = set()
        self._is_kept = False  # whether the `.git` holds `_sent_history` and nothing else
        self._taken: dict[str, int] = {}  # These files came from the container, with these sizes.
        self._has_history = False

        # These describe the last listing.
        self._listed: dict[str, str] = {}
        self._gone: set[str] = set()
        self._changed: dict[str, Status] = {}
        self.left_out: list[str] = []  # There is no room for these.
        self._drafts: dict[str, Path] = {}
        self._drafts_folder = folder.with_name("drafts")

    # Into the container.

    def go_on_from(self, history_stamps: Mapping[str, str]) -> None:
        """For a kept copy, whose `.git` has these files of the history and nothing else."""
        self.history_stamps, self._sent_history = dict(history_stamps), set(history_stamps)
        self._is_kept = True

    def history_bytes_due(self) -> int:
        names = set(self._history.files()) - self._sent_history
        return sum((self._history.folder / name).stat().st_size for name in names)

    def is_due(self) -> bool:
        """The history changes only with the refs, so it costs a quiet turn nothing."""
        return not self._has_history or self._read_folder() != self._statuses

    def items(self) -> Iterator[Item]:
        """Objects come before refs and removals come last, since git may be running inside."""
        before, self._statuses = self._statuses, self._read_folder()
        history = self._history.files()
        is_kept, self._is_kept = self._is_kept, False
        if not (before or is_kept):
            self._sent_history = set()
            yield Item(self._path)  # The agent may have made a repository of its own there.
        yield Item(f"{self._path}/{HISTORY}/pack", "folder")
        for name in history:
            if name not in self._sent_history:
                yield from _file(f"{self._path}/{HISTORY}/{name}", self._history.folder, name)

        changed = [name for name, status in self._statuses.items() if before.get(name) != status]
        for name in sorted(changed, key=lambda name: (not name.startswith("objects"), name)):
            self._taken.pop(name, None)
            if self._statuses[name] == _FOLDER:
                yield Item(f"{self._path}/{name}", "folder")
            else:
                yield from _file(f"{self._path}/{name}", self.folder, name)

        for name in sorted(before.keys() - self._statuses.keys(), reverse=True):
            self._forget(name)
            yield Item(f"{self._path}/{name}")
        for name in self._sent_history.difference(history):
            yield Item(f"{self._path}/{HISTORY}/{name}")
        self._sent_history, self._has_history = set(history), True

    def delivered(self, stamps: Mapping[str, str]) -> None:
        """`stamps` are those of the items, by their paths in the workspace."""
        for name in self._statuses:
            self._stamps[name] = stamps.get(f"{self._path}/{name}") or self._stamps.get(name, "")
        self.history_stamps = {
            name: stamps.get(f"{self._path}/{HISTORY}/{name}") or self.history_stamps.get(name, "")
            for name in self._sent_history
        }

    def _read_folder(self) -> dict[str, Entry]:
        return {
            name: _FOLDER if stat.S_ISDIR(status[MODE]) else status
            for name, status in walk(self.folder, SKIPPED)[0].items()
            if name not in SKIPPED and stat.S_IFMT(status[MODE]) in (stat.S_IFREG, stat.S_IFDIR)
        }

    # Out of the container.

    def has_new_large_pack(self, listed: Mapping[str, str]) -> bool:
        return any(
            Status.of(stamp).size > LARGE_PACK_BYTES
            for name, stamp in listed.items()
            if name.endswith(".pack") and stamp and stamp != self._stamps.get(name)
        )

    def differs_from(self, listed: Mapping[str, str]) -> bool:
        """Compares the container's stamps with ours, and works out what `fetch` is to get."""
        if HISTORY not in listed:
            self._sent_history, self._has_history = set(), False
        self._listed = {name: stamp for name, stamp in listed.items() if stamp}
        self._gone, self._changed, self.left_out = set(), {}, []
        if self._listed == self._stamps:
            return False
        carried = _carried(self._listed)
        changed = {name for name in carried if self._listed[name] != self._stamps.get(name)}
        self._gone = self._statuses.keys() - carried.keys()
        staying = self._taken.keys() - self._gone - changed
        room = MAX_BYTES - sum(self._taken[name] for name in staying)
        for name in sorted(changed, key=lambda name: carried[name].size):
            room -= carried[name].size
            if room < 0:
                self.left_out.append(name)
            else:
                self._changed[name] = carried[name]
        return bool(self._gone or self._changed)

    async def fetch(self, channel: Channel) -> None:
        """Gets drafts. Half of a `git pack-refs` would look like the deletion of every branch."""
        await asyncio.to_thread(self._clear_drafts)

        async def receive(name: str, chunks: AsyncIterator[bytes]) -> None:
            # A symlink becomes a file that holds its target, and nothing becomes executable.
            draft = self._drafts_folder / str(len(self._drafts))
            with contextlib.suppress(transfer.Vanished), draft.open("wb") as file:
                async for chunk in chunks:
                    await asyncio.to_thread(file.write, chunk)
                self._drafts[name] = draft

        sizes = {name: found.size for name, found in self._changed.items() if not found.is_folder}
        await transfer.get(channel, self._root / self._path, sizes, receive)

    def install(self) -> None:
        """Call this once a second listing has shown that nothing moved during `fetch`."""
        folders = {name for name, found in self._changed.items() if found.is_folder}
        for name in sorted({*self._gone, *folders, *self._drafts}, reverse=True):
            _remove(self.folder, name)
            self._forget(name)
        for name in sorted({*folders, *self._drafts}):
            with located(self.folder, name) as (parent, last):
                if name in folders:
                    os.mkdir(last, dir_fd=parent)
                    self._statuses[name] = _FOLDER
                else:
                    os.rename(self._drafts[name], last, dst_dir_fd=parent)
                    self._statuses[name] = entry_of(os.lstat(last, dir_fd=parent))
                    self._taken[name] = self._changed[name].size
            self._stamps[name] = self._listed[name]

    def _clear_drafts(self) -> None:
        self._drafts = {}
        shutil.rmtree(self._drafts_folder, ignore_errors=True)
        self._drafts_folder.mkdir()

    def _forget(self, name: str) -> None:
        for known in (self._statuses, self._stamps, self._taken):
            known.pop(name, None)


def alike(names: Iterable[str]) -> set[str]:
    """The names that our state folder may take for another of them, as a Mac's does.

    The reflogs of branches do not count. They never reach the user, so one is simply left behind.
    """
    return {name for name in _other_spellings(names) if not name.startswith(_REFLOGS)}


def _other_spellings(names: Iterable[str]) -> set[str]:
    first: dict[str, str] = {}
    return {name for name in sorted(names) if first.setdefault(fold(name), name) != name}


def _carried(stamps: Mapping[str, str]) -> dict[str, Status]:
    """What git is still writing stays behind, and so does a name that no honest listing has."""
    carried, folders = {}, {""}
    for name in sorted(stamps.keys() - _other_spellings(stamps)):
        status = Status.of(stamps[name])
        unfinished = name.endswith(".lock") or (name.startswith("objects/") and "tmp" in name)
        if unfinished or name in SKIPPED or path_fault(name) or transfer.is_too_deep(name):
            continue
        if name.rpartition("/")[0] in folders and stat.S_IFMT(status.mode) in _KINDS:
            carried[name] = status
            if status.is_folder:
                folders.add(name)
    return carried


def _file(path: str, folder: Path, name: str) -> Iterator[Item]:
    """The item's content is read while this generator waits, with the file open."""
    with open_file(folder, name) as file:
        status = os.fstat(file.fileno())
        content = iter(lambda: file.read(CHUNK), b"")
        yield Item(path, "file", status.st_mode & 0o111 | 0o644, status.st_size, content)


def _remove(folder: Path, name: str) -> None:
    if found := status_of(folder, name):
        with located(folder, name) as (parent, last):
            (shutil.rmtree if stat.S_ISDIR(found.st_mode) else os.unlink)(last, dir_fd=parent)
