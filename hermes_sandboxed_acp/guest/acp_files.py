"""Reads or writes one file for an ACP `fs/*` request. The host's half is `acp/files.py`.

This runs in the container, so a symlink can reach nothing of the host. The host calls it twice for
a write. The first call resolves the path and reads it, and the host checks the resolved path. The
second call writes to that path, and follows no symlink on the way.
"""

from __future__ import annotations

import errno
import json
import os
import stat
import sys
from typing import Any

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
ACL = "system.posix_acl_access"


def open_parent(path: str, create: bool) -> int:
    """Open the folder that holds `path`, one name at a time.

    The path is resolved already, so a symlink on the way was swapped in since, and is an error.
    """
    folder = os.open("/", FOLDER)
    for name in path.split("/")[1:-1]:
        if create and not os.access(name, os.F_OK, dir_fd=folder):
            os.mkdir(name, dir_fd=folder)
        folder = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    return folder


def read(path: str, limit: int) -> str:
    """Return the text of a regular file of at most `limit` bytes."""
    # Without O_NONBLOCK, opening a FIFO would wait for ever.
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    descriptor = os.open(os.path.basename(path), flags, dir_fd=open_parent(path, create=False))
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        raise OSError(errno.EINVAL, "not a regular file")
    with open(descriptor, "rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise OSError(errno.EFBIG, f"larger than {limit >> 20} MiB")
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise OSError(errno.EILSEQ, "not UTF-8 text") from None


def write(path: str, content: str) -> None:
    """Create or replace a regular file, with any folders that it needs. Who may use it stays."""
    folder, name = open_parent(path, create=True), os.path.basename(path)
    data = content.encode(errors="replace")
    if not os.access(name, os.F_OK, dir_fd=folder):
        replace(folder, name, data, None)
        return
    if not stat.S_ISREG(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
        raise OSError(errno.EINVAL, "not a regular file")
    # A rename would replace even a read-only file, so first make sure that we may write it.
    with open(
        os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "wb"
    ) as old:
        try:
            replace(folder, name, data, old.fileno())
        except PermissionError:
            # The file or its folder is another user's, so no new file of ours can stand for it.
            # The room is taken first, so that a full disk leaves the old text whole.
            if data:
                os.posix_fallocate(old.fileno(), 0, len(data))
            old.write(data)
            old.truncate()


def replace(folder: int, name: str, data: bytes, old: int | None) -> None:
    """The text goes to a draft first, so that a kill or a full disk leaves the old file whole."""
    draft = f".acp-sandbox-{os.urandom(6).hex()}"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            if old is not None:
                copy_access(old, descriptor)
            file.write(data)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        os.unlink(draft, dir_fd=folder)
        raise


def copy_access(old: int, new: int) -> None:
    """Give the new file the old one's owner, group, mode and ACL, or raise PermissionError."""
    wanted, got = os.fstat(old), os.fstat(new)
    try:
        if (wanted.st_uid, wanted.st_gid) != (got.st_uid, got.st_gid):
            os.fchown(new, wanted.st_uid, wanted.st_gid)
        os.fchmod(new, wanted.st_mode & 0o777)
        if ACL in os.listxattr(old):
            os.setxattr(new, ACL, os.getxattr(old, ACL))
    except OSError as error:
        if error.errno == errno.EINVAL:  # A rootless engine has no number for that user or group.
            raise PermissionError(errno.EPERM, error.strerror) from None
        if error.errno != errno.ENOTSUP:
            raise


def main() -> None:
    request = json.load(sys.stdin)
    answer: dict[str, Any] = {}
    try:
        if "content" in request:
            write(request["path"], request["content"])
        else:
            answer["path"] = os.path.realpath(request["path"])
            answer["content"] = read(answer["path"], request["limit"])
    except OSError as error:
        answer.update(error=error.strerror, missing=error.errno == errno.ENOENT)
    sys.stdout.buffer.write(json.dumps(answer, ensure_ascii=False).encode(errors="replace"))


if __name__ == "__main__":
    main()
