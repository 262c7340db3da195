"""Finds out how much of a kept copy can be used again, before anything untrusted runs in it.

The record holds only stamps that were taken while no agent was running. A stamp has its file's
inode and change time, and no program can set that time, whatever it does to the other one. So a
file whose stamp is as recorded is as we wrote it. Everything else is removed, or written again.
"""

import asyncio
import contextlib
import marshal
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Self

from ...channel.host import Channel
from ...errors import AgentError
from ...guest.stamps import FOLDER_STAMP, stamp
from ...policy.files.paths import ancestors
from .. import nofollow
from ..changes.edits import FOLDER, Entry
from ..changes.host_files import opened_folder
from ..path_table import PathTable
from . import transfer
from .container_copy import Entries, remove_with_contents
from .kept_contents import KeptContents
from .mirror import HISTORY

# For the path of each `.git`, the stamp of each file of its history.
Histories = Mapping[str, Mapping[str, str]]


class Held(NamedTuple):
    """What a copy holds."""

    tree: Entries
    stamps: PathTable[str]
    histories: Histories

    @classmethod
    def load(cls, kept: KeptContents, like: Entries) -> Self:
        """`like` is a tree that will be much the same."""
        if not (histories := b"".join(kept.note("copy histories"))):
            return cls(Entries(), PathTable(), {})
        tree = Entries.loads(kept.note("copy tree"), like)
        return cls(tree, PathTable.loads(kept.note("copy stamps")), marshal.loads(histories))

    def save(self, kept: KeptContents) -> None:
        """Call it only if no agent has run since these stamps were taken."""
        kept.set_note("copy tree", self.tree.dumps())
        kept.set_note("copy stamps", self.stamps.dumps())
        kept.set_note("copy histories", [marshal.dumps(dict(self.histories))])


class Survey(NamedTuple):
    intact: Held
    strays: list[str]  # These are in the copy, and have to be removed.


async def survey(
    channel: Channel, root: Path, record: Held, dotgits: Collection[str], mounts: Collection[str]
) -> Survey:
    """`dotgits` are the repositories of this run, and `mounts` the folders that are not the copy's.

    The modes and the extended attributes of the folders that stay are reset on the way.
    """
    tree, stamps = record.tree.copy(), record.stamps.copy()
    for mount in mounts:
        remove_with_contents(tree, mount)
        tree.update(dict.fromkeys(ancestors(mount), FOLDER))  # Removing one would empty the mount.
    histories = {dotgit: record.histories.get(dotgit, {}) for dotgit in dotgits}
    for dotgit, files in histories.items():
        if all(tree.get(parent) == FOLDER for parent in ancestors(dotgit)):
            for name, recorded in files.items():
                path = f"{dotgit}/{HISTORY}/{name}"
                tree.update(dict.fromkeys(ancestors(path), FOLDER))
                tree[path], stamps[path] = Entry("file"), recorded

    listing = await transfer.listing(channel, root, tree, stamps, reset=True)
    if listing.left_out:
        raise AgentError("copy_failed", "The kept copy holds too many paths.")
    intact, strays = await asyncio.to_thread(_compare, tree, stamps, listing)
    kept_histories = {}
    for dotgit, files in histories.items():
        if names := [name for name in files if f"{dotgit}/{HISTORY}/{name}" in intact]:
            kept_histories[dotgit] = {name: files[name] for name in names}
        remove_with_contents(intact, dotgit)
        remove_with_contents(stamps, dotgit)
    return Survey(Held(intact, stamps, kept_histories), [p for p in strays if p not in mounts])


def scrub(copy: Path, record: Held, folders: Iterable[str]) -> None:
    """Removes what an agent wrote in these folders, which may be bulky or hold its key.

    This is only tidiness, for a copy that the host can see. `survey` relies on none of it.
    """
    for dotgit in record.histories:
        for name in set(nofollow.names_in(copy / dotgit)) - {HISTORY}:
            with contextlib.suppress(OSError):
                nofollow.remove_tree(copy / dotgit / name)
    for folder in {"", *folders}:
        with contextlib.suppress(OSError), opened_folder(copy, folder) as descriptor:
            known = record.stamps.in_folder(folder)
            for name in os.listdir(descriptor):
                is_as_put = stamp(os.lstat(name, dir_fd=descriptor)) == known.get(name)
                if not (is_as_put or f"{folder}/{name}".lstrip("/") in record.histories):
                    nofollow.remove_tree(copy / folder / name)


def _compare(
    tree: Entries, stamps: PathTable[str], listing: transfer.Listing
) -> tuple[Entries, list[str]]:
    intact, strays = tree.copy(), []
    for path in transfer.missing(tree, listing):
        intact.pop(path, None)
    for path, found in listing.stamps.items():
        expected = FOLDER_STAMP if tree.get(path) == FOLDER else stamps.get(path)
        if path not in tree or found != expected:
            remove_with_contents(intact, path)
            strays.append(path)
    return intact, strays
