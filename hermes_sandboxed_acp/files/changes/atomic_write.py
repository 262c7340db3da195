"""Writes checked changes into the user's folder.

Every new content is first written whole as a draft. Only then does anything move, by renames, so a path is always
as it was or as it should be, and applying the same review again finishes the job.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from .edits import DRAFT_PREFIX, Edit, Entry, Read, digest_of, has_content, parents
from .host_files import located, opened_folder, status_of


def write_edits(
    root: Path, edits: Mapping[str, Edit], read: Read, confirm: Callable[[], None]
) -> None:
    """`confirm` runs between drafting and moving, and may still raise with nothing changed."""
    remove_drafts(root, edits)
    try:
        drafts = {
            path: _draft(root, path, edit.after, read) for path, edit in edits.items() if edit.after
        }
        confirm()
        for path in sorted(edits, reverse=True):  # children first
            if edits[path].before and not (
                has_content(edits[path].before) and has_content(edits[path].after)
            ):
                _remove(root, path)
        for path in sorted(drafts):
            _move(root, drafts[path], path)
    except BaseException:
        remove_drafts(root, edits)
        raise


def remove_drafts(root: Path, paths: Iterable[str]) -> None:
    """Those of an apply that failed or was killed."""
    for folder in {"", *(parent for path in paths for parent in parents(path))}:
        with contextlib.suppress(OSError), opened_folder(root, folder) as descriptor:
            for name in os.listdir(descriptor):
                if name.startswith(DRAFT_PREFIX):
                    is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=descriptor).st_mode)
                    (os.rmdir if is_folder else os.unlink)(name, dir_fd=descriptor)


def nearest_folder(root: Path, path: str) -> str:
    for parent in parents(path):
        if (status := status_of(root, parent)) and stat.S_ISDIR(status.st_mode):
            return parent
    return ""


def _draft(root: Path, path: str, entry: Entry, read: Read) -> str:
    """In the nearest folder that exists, which is on the file system where it will stay."""
    folder, name = nearest_folder(root, path), DRAFT_PREFIX + digest_of(os.fsencode(path))[:24]
    with opened_folder(root, folder) as parent:
        if entry.kind == "folder":
            os.mkdir(name, dir_fd=parent)
        elif entry.kind == "link":
            os.symlink(read(entry.digest), name, dir_fd=parent)
        else:
            with open(
                os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb"
            ) as file:
                file.write(read(entry.digest))
                file.flush()
                os.fchmod(file.fileno(), entry.mode & 0o777)
                os.fsync(file.fileno())
        if os.geteuid() == 0:  # root leaves no file of its own in somebody else's project
            model = status_of(root, path) or os.fstat(parent)
            with contextlib.suppress(PermissionError):
                os.chown(name, model.st_uid, model.st_gid, dir_fd=parent, follow_symlinks=False)
    return f"{folder}/{name}".lstrip("/")


def _remove(root: Path, path: str) -> None:
    if not (status := status_of(root, path)):
        return
    with located(root, path) as (parent, name):
        try:
            (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(name, dir_fd=parent)
        except OSError as error:
            if (
                error.errno != errno.ENOTEMPTY
            ):  # it holds something that the agent never saw, and so it stays
                raise


def _move(root: Path, draft: str, path: str) -> None:
    with located(root, draft) as (source, draft_name), located(root, path) as (target, name):
        os.replace(draft_name, name, src_dir_fd=source, dst_dir_fd=target)
