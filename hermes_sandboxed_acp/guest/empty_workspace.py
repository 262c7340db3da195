"""Writes the fixed files of an empty workspace where the engine cannot mount them, or checks that they are intact."""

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
    for path, text in files.items():
        if (
            os.path.realpath(path) != path
            or not os.path.isfile(path)
            or not os.access(path, os.R_OK)
        ):
            return False
        with open(path, "rb") as file:
            if file.read(len(text.encode()) + 1) != text.encode():
                return False
    return True


if __name__ == "__main__":
    request = json.load(sys.stdin)
    done = write(request["files"]) if request["write"] else check(request["files"])
    for folder in request["folders"] if request["write"] else ():
        os.chmod(folder, 0o555)
    print(json.dumps(done))
