"""The container's side of a copied workspace. The host's side is files/copy/transfer.py.

It is run as `copy_workspace.py ACTION FOLDER`, reads its request from stdin and answers on stdout:

    put     writes and removes files
    hash    gives files' digests, so that a moved file need not be sent
    search  finds files of given sizes in the folders that never come back
    get     sends files' contents

The agent owns the image and can replace this program, so the host trusts none of its answers.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
import sys
import time
from collections.abc import Iterator

from .descend import descend
from .stamps import SETTLE_NS, stamp

CHUNK = 1 << 20
NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL

source, sink = sys.stdin.buffer, sys.stdout.buffer


def say(value: object) -> None:
    sink.write(json.dumps(value).encode() + b"\n")


def is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def remove(path: str) -> None:
    if is_folder(path):
        for parent, name, status in descend(path):
            (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(name, dir_fd=parent)
        os.rmdir(path)
    else:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)


def write(path: str, kind: str, mode: int, size: int) -> None:
    if kind == "folder":
        if not is_folder(path):
            remove(path)
            os.makedirs(path)
        return
    if kind == "link":
        make_way(path)
        os.symlink(source.read(size), os.fsencode(path))
        return
    try:
        descriptor = os.open(path, NEW_FILE, 0o600)
    except OSError:
        make_way(path)
        descriptor = os.open(path, NEW_FILE, 0o600)
    with open(descriptor, "wb", buffering=1 << 12) as file:
        for offset in range(0, size, CHUNK):
            file.write(source.read(min(CHUNK, size - offset)))
        os.fchmod(descriptor, mode)


def make_way(path: str) -> None:
    remove(path)
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)


def put() -> None:
    """Reads lines of [path, kind, mode, size], each followed by its content. Prints the stamps."""
    stamps, writable = {}, None
    for line in source:
        path, kind, mode, size = json.loads(line)
        parent = os.path.dirname(path) or "."
        if parent != writable and os.path.isdir(parent) and not os.access(parent, os.W_OK):
            os.chmod(parent, 0o755)
        writable = parent
        if kind is None:
            remove(path)
        else:
            write(path, kind, mode, size)
            stamps[path] = stamp(os.lstat(path))
    time.sleep(SETTLE_NS / 1e9)  # From now on, any write changes the stamps that we print.
    say(stamps)


def chunks_of(path: str, limit: int, parent: int | None = None) -> Iterator[bytes]:
    """At most `limit` bytes of a file's content, or of a symlink's target."""
    mode = os.lstat(path, dir_fd=parent).st_mode
    if stat.S_ISLNK(mode):
        yield os.readlink(os.fsencode(path), dir_fd=parent)[:limit]
        return
    if not os.access(path, os.R_OK, dir_fd=parent):
        os.chmod(path, mode | stat.S_IRUSR, dir_fd=parent)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK, dir_fd=parent), "rb") as file:
        while chunk := file.read(min(CHUNK, limit)):
            limit -= len(chunk)
            yield chunk


def digest_of(path: str, size: int, parent: int | None = None) -> str:
    """The SHA-256, or nothing if the file has gone."""
    hashed = hashlib.sha256()
    try:
        for chunk in chunks_of(path, size, parent):
            hashed.update(chunk)
    except OSError:
        return ""
    return hashed.hexdigest()


def hashes() -> None:
    """Reads {path: size}, and prints {path: digest}."""
    say({path: digest_of(path, size) for path, size in json.load(source).items()})


def search() -> None:
    """Prints {"DIGEST STAMP": folder} for files that have one of the sizes and changed lately."""
    request = json.load(source)
    sizes = set(request["sizes"])
    found: dict[str, str] = {}
    for folder in request["folders"]:
        with contextlib.suppress(OSError):  # A build may be rewriting the folder.
            # The `.git` of a worktree or a submodule is a file.
            held = descend(folder) if is_folder(folder) else [(None, folder, os.lstat(folder))]
            for parent, name, status in held:
                if stat.S_ISREG(status.st_mode) and status.st_size in sizes:
                    # Renaming a folder leaves the times of its files alone, so an old file may
                    # have been moved here too. The host knows those by their inodes.
                    is_new = status.st_ctime_ns >= request["since"] - SETTLE_NS
                    digest = digest_of(name, status.st_size, parent) if is_new else ""
                    if len(found) < request["most"]:
                        found[f"{digest} {stamp(status)}"] = folder
    say(found)


def get() -> None:
    """Reads {path: size}, and sends at most that much of each file.

    Each chunk follows a line with its length. The line 0 ends a file, and -1 says that it has gone.
    """
    for path, size in json.load(source).items():
        try:
            for chunk in filter(None, chunks_of(path, size)):
                say(len(chunk))
                sink.write(chunk)
        except OSError:
            say(-1)
        else:
            say(0)


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    {"put": put, "hash": hashes, "search": search, "get": get}[sys.argv[1]]()
