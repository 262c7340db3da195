"""Copies files into and out of the container's HOME, for `channel/home.py`.

It reads `{"put": {NAME: BASE64}, "collect": [PATH]}`, in which either key may be missing, and
prints `{NAME: BASE64}` for the regular files at or below each PATH.
"""

from __future__ import annotations

import base64
import json
import os
import stat
import sys
from collections.abc import Iterator


def regular_files(path: str) -> Iterator[str]:
    """Symlinks are not followed, and what is missing or unreadable is left out."""
    try:
        status = os.lstat(path)
        names = os.listdir(path) if stat.S_ISDIR(status.st_mode) else []
    except OSError:
        return
    if stat.S_ISREG(status.st_mode):
        yield path
    for name in names:
        yield from regular_files(f"{path}/{name}")


def collect(paths: list[str]) -> dict[str, str]:
    found = {}
    for top in paths:
        for path in regular_files(top):
            # The agent may have put a symlink or a FIFO there since we looked.
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                found[path] = base64.b64encode(file.read()).decode()
    return found


def put(files: dict[str, str]) -> None:
    os.umask(0o077)
    for path, content in files.items():
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        # The file is replaced in one step, because the agent may be reading it.
        draft = os.path.join(os.path.dirname(path), f".draft-{os.getpid()}")
        with open(draft, "wb") as file:
            file.write(base64.b64decode(content))
        os.replace(draft, path)


def main() -> None:
    request = json.load(sys.stdin)
    os.chdir(os.environ["HOME"])
    put(request.get("put", {}))
    json.dump(collect(request.get("collect", [])), sys.stdout)


if __name__ == "__main__":
    main()
