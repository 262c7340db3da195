"""The container's side of a copied workspace. The host's side is files/copy/transfer.py.

It is run as `copy_workspace.py ACTION FOLDER`, reads its request from stdin and answers on stdout:

    put     writes and removes files
    list    gives every path a stamp, which changes when the path does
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
from collections.abc import Iterable, Iterator
from typing import Any

from .stamps import SETTLE_NS, stamp

CHUNK = 1 << 20

FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

source, sink = sys.stdin.buffer, sys.stdout.buffer


def say(value: Any) -> None:
    sink.write(json.dumps(value).encode() + b"\n")


def enter(name: str, parent: int | None = None) -> int:
    """Opens a folder, even if the agent took away our right to."""
    if not os.access(name, os.R_OK | os.W_OK | os.X_OK, dir_fd=parent):
        os.chmod(name, 0o755, dir_fd=parent)
    return os.open(name, FOLDER_FLAGS, dir_fd=parent)


def descend(top: str) -> Iterator[tuple[int, str, os.stat_result]]:
    """Yields (open parent, name, status) for all below `top`, a folder after its children.

    It works at any depth, where `os.walk` and `shutil.rmtree` run out of stack or of path length.
    One folder is open at a time, and the way back up is "..".
    """
    here = enter(top)
    try:
        unvisited = [os.listdir(here)]
        entered: list[tuple[str, os.stat_result]] = []
        while unvisited[-1] or entered:
            if not unvisited[-1]:
                unvisited.pop()
                here = switch(here, os.open("..", FOLDER_FLAGS, dir_fd=here))
                yield (here, *entered.pop())
                continue
            name = unvisited[-1].pop()
            try:
                status = os.lstat(name, dir_fd=here)
                if stat.S_ISDIR(status.st_mode):
                    here = switch(here, enter(name, here))
                    entered.append((name, status))
                    unvisited.append(os.listdir(here))
                    continue
            except FileNotFoundError:
                continue
            yield here, name, status
    finally:
        os.close(here)


def switch(old: int, new: int) -> int:
    os.close(old)
    return new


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
    remove(path)
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    if kind == "link":
        os.symlink(source.read(size), os.fsencode(path))
        return
    with open(path, "wb") as file:
        for offset in range(0, size, CHUNK):
            file.write(source.read(min(CHUNK, size - offset)))
        os.fchmod(file.fileno(), mode)


def put() -> None:
    """Reads lines of [path, kind, mode, size], each followed by its content. Prints the stamps."""
    stamps = {}
    for line in source:
        path, kind, mode, size = json.loads(line)
        parent = os.path.dirname(path) or "."
        if os.path.isdir(parent) and not os.access(parent, os.W_OK):
            os.chmod(parent, 0o755)
        if kind is None:
            remove(path)
        else:
            write(path, kind, mode, size)
            stamps[path] = stamp(os.lstat(path))
    time.sleep(SETTLE_NS / 1e9)  # From now on, any write changes the stamps that we print.
    say(stamps)


def listing() -> None:
    """Prints our clock, the number of paths that are left out, and the other paths' stamps.

    A folder that stays here has an empty stamp. One that is nested too deeply is not listed
    further, and its stamp has as its size the number of files below it.

    If there are too many paths, the host asks again and says which ones it knows. Only new paths
    are then left out, since the host would take a known one for deleted.
    """
    request = json.load(source)
    staying = {".git", *request["staying"]}  # A name counts anywhere, and "/PATH" in one place.
    stamps: dict[str, str] = {}
    now = time.time_ns()

    def note(path: str, name: str, status: os.stat_result) -> bool:
        """Stamps the path, and says whether to list what is in it."""
        if not stat.S_ISDIR(status.st_mode):
            unsettled = "?" if status.st_ctime_ns > now - SETTLE_NS else ""
            stamps[path] = "" if name == ".git" else stamp(status) + unsettled
        elif name in staying or f"/{path}" in staying or is_environment(path):
            stamps[path] = ""
        elif path.count("/") >= request["depth"] or len(path) > request["length"]:
            files = sum(not stat.S_ISDIR(found.st_mode) for _, _, found in descend(path))
            stamps[path] = f"{stat.S_IFDIR} {files} "
        else:
            stamps[path] = stamp(status)
            # This only saves work. The host refuses `.git` in every other spelling.
            return name.lower() != ".git"
        return False

    folders = [""]
    while folders and (len(stamps) <= request["most"] or "known" in request):
        folder = folders.pop()
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if not os.access(folder or ".", os.R_OK | os.X_OK):
                os.chmod(folder or ".", 0o755)
            for item in list(os.scandir(folder or ".")):
                with contextlib.suppress(FileNotFoundError):
                    if note(folder + item.name, item.name, item.stat(follow_symlinks=False)):
                        folders.append(f"{folder}{item.name}/")
    left_out = max(0, len(stamps) - request["most"])
    if left_out and "known" not in request:
        stamps = {}
    elif left_out:
        for path in bulkiest_first(stamps, set(request["known"]))[:left_out]:
            del stamps[path]
    say(now)
    say(left_out)
    say(stamps)


def bulkiest_first(paths: Iterable[str], known: set[str]) -> list[str]:
    """The new paths, with those of a build's output before the few beside it.

    They are grouped by their outermost new folder, or else by the known folder that they lie in.
    """
    groups: dict[str, list[str]] = {}
    group_below: dict[str, str] = {}
    for path in paths:  # A folder is listed before what it holds.
        if path not in known:
            parent = os.path.dirname(path)
            group_below[path] = group_below.get(parent, path)
            groups.setdefault(group_below.get(parent, f"{parent}/"), []).append(path)
    by_size = sorted(groups.values(), key=len, reverse=True)
    return [path for group in by_size for path in reversed(group)]


def is_environment(path: str) -> bool:
    """Whether the folder is a virtual environment or a conda one."""

    def has_any(*names: str) -> bool:
        return any(os.path.lexists(f"{path}/{name}") for name in names)

    return has_any("pyvenv.cfg", "conda-meta") and has_any("bin", "lib")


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
    {"put": put, "list": listing, "hash": hashes, "search": search, "get": get}[sys.argv[1]]()
