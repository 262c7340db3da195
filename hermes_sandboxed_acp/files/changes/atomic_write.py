"""Writes checked edits into the user's folder.

Every new content is first written whole as a draft. Only then does anything move, by renames. So a
full disk changes nothing, a path is always as it was or as it should be, and after a kill the same
review can be applied again to finish the job.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import Path

from .edits import DRAFT_PREFIX, Chunks, Edit, Entry, digest_of, has_content, parents
from .host_files import located, opened_folder, status_of


def write_edits(
    root: Path, edits: Mapping[str, Edit], chunks: Chunks, confirm: Callable[[], None]
) -> None:
    """`confirm` runs between drafting and moving, and may still raise with nothing changed."""
    remove_drafts(root, edits)
    try:
        drafts = {
            path: _draft(root, nearest_folder(root, path, edits), path, edit.after, chunks)
            for path, edit in edits.items()
            if edit.after
        }
        confirm()
        for path in sorted(edits, reverse=True):  # A folder's children go before it does.
            before, after = edits[path].before, edits[path].after
            replaced_by_rename = has_content(before) and has_content(after)
            if before and not replaced_by_rename:
                _remove(root, path)
        for path in sorted(drafts):
            _move(root, drafts[path], path)
    except BaseException:
        remove_drafts(root, edits)
        raise


def remove_drafts(root: Path, paths: Iterable[str]) -> None:
    """Clears what a failed or killed `apply` of these paths left behind."""
    for folder in {"", *(parent for path in paths for parent in parents(path))}:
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


def _draft(root: Path, folder: str, path: str, entry: Entry, chunks: Chunks) -> str:
    """Writes `entry` under a temporary name in `folder`, and returns that draft's path."""
    name = DRAFT_PREFIX + digest_of(os.fsencode(path))[:24]
    with opened_folder(root, folder) as parent:
        if entry.kind == "folder":
            os.mkdir(name, dir_fd=parent)
        elif entry.kind == "link":
            os.symlink(b"".join(chunks(entry.digest)), name, dir_fd=parent)
        else:
            descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
            with open(descriptor, "wb") as file:
                file.writelines(chunks(entry.digest))
                file.flush()
                os.fchmod(descriptor, entry.mode & 0o777)
                os.fsync(descriptor)
        if os.geteuid() == 0:  # Root must leave no file of its own in somebody else's project.
            owner = status_of(root, path) or os.fstat(parent)
            with contextlib.suppress(PermissionError):
                os.chown(name, owner.st_uid, owner.st_gid, dir_fd=parent, follow_symlinks=False)
        elif replaced := status_of(root, path):  # A file that a team shares keeps its group.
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


def _move(root: Path, draft: str, path: str) -> None:
    with located(root, draft) as (source, draft_name), located(root, path) as (target, name):
        os.replace(draft_name, name, src_dir_fd=source, dst_dir_fd=target)
