"""Writes checked edits into the user's folder.

Every new content is first written whole as a draft. Only then does anything move, by renames. So a
full disk changes nothing, a path is always as it was or as it should be, and after a kill the same
review can be applied again to finish the job.
"""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Callable, Container, Iterable, Mapping
from itertools import groupby
from pathlib import Path

from ...report.waits import Wait, waiting
from .edits import DRAFT_PREFIX, Chunks, Edit, digest_of, has_content, parents
from .host_files import located, opened_folder, reusing_folders, status_of

_MOST_SYNCED_ONE_BY_ONE = 100


def write_edits(
    root: Path, edits: Mapping[str, Edit], chunks: Chunks, confirm: Callable[[], None]
) -> None:
    """`confirm` runs between drafting and moving, and may still raise with nothing changed."""
    remove_drafts(root, edits)
    try:
        with waiting("Writing the files", 2 * len(edits)) as wait:
            drafts = _write_drafts(root, edits, chunks, wait)
            confirm()
            _put_in_place(root, edits, drafts, wait)
    except BaseException:
        remove_drafts(root, edits)
        raise


def remove_drafts(root: Path, paths: Iterable[str]) -> None:
    """Clears what a failed or killed `apply` of these paths left behind."""
    for folder in {
        "",
        *(step for one in set(map(_parent, paths)) for step in (one, *parents(one))),
    }:
        with contextlib.suppress(OSError), opened_folder(root, folder) as descriptor:
            for name in os.listdir(descriptor):
                if name.startswith(DRAFT_PREFIX):
                    is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=descriptor).st_mode)
                    (os.rmdir if is_folder else os.unlink)(name, dir_fd=descriptor)


def nearest_folder(root: Path, path: str, changing: Container[str]) -> str:
    """The nearest folder above `path` that exists now and will still exist afterwards.

    A draft goes there, because a rename works only within one file system.
    """
    nearest = ""
    for parent in reversed(list(parents(path))):
        status = None if parent in changing else status_of(root, parent)
        if not (status and stat.S_ISDIR(status.st_mode)):
            break
        nearest = parent
    return nearest


def are_one_name(root: Path, folder: str, first: str, second: str) -> bool:
    """Asks the file system at `folder` whether it takes these two names for the same file."""
    with opened_folder(root, folder) as parent:
        try:
            os.mkdir(DRAFT_PREFIX + first, dir_fd=parent)
        except OSError:
            return True  # We cannot tell, and this answer loses nothing.
        try:
            return os.access(DRAFT_PREFIX + second, os.F_OK, dir_fd=parent)
        finally:
            os.rmdir(DRAFT_PREFIX + first, dir_fd=parent)


@reusing_folders()
def _write_drafts(
    root: Path, edits: Mapping[str, Edit], chunks: Chunks, wait: Wait
) -> dict[str, str]:
    """The draft of each path. All are on the disk by then, as the review will soon be removed."""
    drafts: dict[str, str] = {}
    folders: dict[str, str] = {}  # For each parent, where its children's drafts go.
    one_by_one = len(edits) <= _MOST_SYNCED_ONE_BY_ONE
    for path, edit in sorted(edits.items()):
        if edit.after:
            parent = _parent(path)
            if parent not in folders:
                folders[parent] = nearest_folder(root, path, edits)
            drafts[path] = _draft(root, folders[parent], path, edit, chunks, sync=one_by_one)
        wait.advance()
    if not one_by_one:
        _sync_disks(root, set(folders.values()))
    return drafts


def _sync_disks(root: Path, folders: Iterable[str]) -> None:
    """Flushes each file system once, which takes about as long as to flush a few files."""
    if sys.platform != "linux":
        return os.sync()
    import ctypes

    libc, synced = ctypes.CDLL(None, use_errno=True), set()
    for folder in folders:
        with opened_folder(root, folder) as descriptor:
            device = os.fstat(descriptor).st_dev
            if device not in synced and libc.syncfs(descriptor):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            synced.add(device)


@reusing_folders()
def _put_in_place(
    root: Path, edits: Mapping[str, Edit], drafts: Mapping[str, str], wait: Wait
) -> None:
    for path in sorted(edits, reverse=True):  # A folder's children go before it does.
        before, after = edits[path].before, edits[path].after
        replaced_by_rename = has_content(before) and has_content(after)
        if before and not replaced_by_rename:
            _remove(root, path)
    wait.advance(len(edits) - len(drafts))
    for (source, target), paths in groupby(
        drafts, lambda path: (_parent(drafts[path]), _parent(path))
    ):
        with located(root, f"{source}/") as (old, _), located(root, f"{target}/") as (new, _):
            for path in paths:
                draft_name, name = drafts[path].rpartition("/")[2], path.rpartition("/")[2]
                os.replace(draft_name, name, src_dir_fd=old, dst_dir_fd=new)
                wait.advance()


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _draft(root: Path, folder: str, path: str, edit: Edit, chunks: Chunks, *, sync: bool) -> str:
    """Writes the new side under a temporary name in `folder`, and returns that draft's path."""
    name = DRAFT_PREFIX + digest_of(os.fsencode(path))[:24]
    entry, replaced = edit.after, status_of(root, path) if edit.before else None
    assert entry
    with located(root, f"{folder}/") as (parent, _):
        if entry.kind == "folder":
            os.mkdir(name, dir_fd=parent)
        elif entry.kind == "link":
            os.symlink(b"".join(chunks(entry.digest)), name, dir_fd=parent)
        else:
            descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
            with open(descriptor, "wb", buffering=1 << 12) as file:
                file.writelines(chunks(entry.digest))
                file.flush()
                os.fchmod(descriptor, entry.mode & 0o777)
                if sync:
                    os.fsync(descriptor)
        if os.geteuid() == 0:  # Root must leave no file of its own in somebody else's project.
            owner = replaced or os.fstat(parent)
            with contextlib.suppress(PermissionError):
                os.chown(name, owner.st_uid, owner.st_gid, dir_fd=parent, follow_symlinks=False)
        elif replaced:  # A file that a team shares keeps its group.
            with contextlib.suppress(PermissionError):
                os.chown(name, -1, replaced.st_gid, dir_fd=parent, follow_symlinks=False)
    return f"{folder}/{name}".lstrip("/")


def _remove(root: Path, path: str) -> None:
    status = status_of(root, path)
    if status is None:
        return
    with located(root, path) as (parent, name):
        try:
            (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(name, dir_fd=parent)
        except OSError as error:
            # A folder stays if it holds something that the agent never saw, such as a hidden file.
            if error.errno != errno.ENOTEMPTY:
                raise
