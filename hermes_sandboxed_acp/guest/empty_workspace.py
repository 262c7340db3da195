"""Writes the fixed files of an empty workspace, or checks that they are intact.

It is used where the engine cannot mount them. Its input is a JSON object with `write`, `files`
(each path with its text) and `folders`, and it prints whether all is well.
"""

from __future__ import annotations

import json
import os
import sys


def write(files: dict[str, str]) -> bool:
    for path, text in files.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(text.encode())
        os.chmod(path, 0o444)
    return True


def check(files: dict[str, str]) -> bool:
    """False if the agent has changed a file, made it unreadable, or put a symlink on its path."""
    for path, text in files.items():
        if (
            os.path.realpath(path) != path
            or not os.path.isfile(path)
            or not os.access(path, os.R_OK)
        ):
            return False
        with open(path, "rb") as file:
            # Reading one byte more shows whether anything was appended.
            if file.read(len(text.encode()) + 1) != text.encode():
                return False
    return True


if __name__ == "__main__":
    request = json.load(sys.stdin)
    done = write(request["files"]) if request["write"] else check(request["files"])
    if request["write"]:
        for folder in request["folders"]:
            os.chmod(folder, 0o555)
    print(json.dumps(done))
