"""The container's side of a copied workspace: `put`, `list` or `get`, in the folder that the second argument names."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import stat
import sys
import time
from typing import Any

CHUNK = 1 << 20
SETTLE_NS = 20_000_000  # two writes within a tick of the clock get the same times

source, sink = sys.stdin.buffer, sys.stdout.buffer


def say(value: Any) -> None:
    sink.write(json.dumps(value).encode() + b"\n")


def stamp(status: os.stat_result) -> str:
    if stat.S_ISDIR(status.st_mode):
        return f"{stat.S_IFDIR} 0 "
    return f"{status.st_mode} {status.st_size} {status.st_ino}.{status.st_mtime_ns}.{status.st_ctime_ns}"


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)


def write(path: str, kind: str, mode: int, size: int) -> None:
    if kind == "folder":
        if os.path.islink(path) or not os.path.isdir(path):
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
    """Reads lines of [path, kind, mode, size], each with its content after it. Prints the new stamps."""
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
            if ".git" not in path.split("/"):
                stamps[path] = stamp(os.lstat(path))
    time.sleep(SETTLE_NS / 1e9)
    say(stamps)


def listing() -> None:
    """Prints every path's stamp, or null if there are too many. A folder that stays here has an empty stamp."""
    request = json.load(source)
    stamps: dict[str, str] = {}
    folders, fresh = [""], time.time_ns() - SETTLE_NS
    while folders and len(stamps) <= request["most"]:
        folder = folders.pop()
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if not os.access(folder or ".", os.R_OK | os.X_OK):
                os.chmod(folder or ".", 0o755)
            for item in list(os.scandir(folder or ".")):
                path = folder + item.name
                with contextlib.suppress(FileNotFoundError):
                    status = item.stat(follow_symlinks=False)
                    is_folder = stat.S_ISDIR(status.st_mode)
                    if path == ".git" or (
                        is_folder and stays_here(path, item.name, request["names"])
                    ):
                        stamps[path] = ""
                        continue
                    stamps[path] = stamp(status) + (
                        "?" if status.st_ctime_ns > fresh and not is_folder else ""
                    )
                    if is_folder and item.name.lower() != ".git":
                        folders.append(path + "/")
    say(stamps if len(stamps) <= request["most"] else None)


def stays_here(path: str, name: str, names: list[str]) -> bool:
    def has_any(*signs: str) -> bool:
        return any(os.path.lexists(f"{path}/{sign}") for sign in signs)

    return name in names or (has_any("pyvenv.cfg", "conda-meta") and has_any("bin", "lib"))


def content_of(path: str, size: int) -> bytes:
    if os.path.islink(path):
        return os.readlink(os.fsencode(path))
    if not os.access(path, os.R_OK):
        os.chmod(path, os.stat(path).st_mode | stat.S_IRUSR)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read(size)


def get() -> None:
    """Reads {path: size}. Prints for each a line with its length, -1 if it has gone, and then at most `size` bytes."""
    for path, size in json.load(source).items():
        try:
            content = content_of(path, size)[:size]
        except OSError:
            say(-1)
        else:
            say(len(content))
            sink.write(content)


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    {"put": put, "list": listing, "get": get}[sys.argv[1]]()
