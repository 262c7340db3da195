"""Answers each line from the host with the login files that changed, and puts newer ones in place of the others."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import sys


def read(path: str, limit: int) -> bytes:
    """Empty for anything but a readable file within the limit."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            content = file.read(limit + 1) or b""
    except OSError:
        return b""
    return content if len(content) <= limit else b""


def write(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path + ".draft", "wb") as file:
        file.write(content)
    os.replace(path + ".draft", path)


def main() -> None:
    os.chdir(os.environ["HOME"])
    os.umask(0o077)
    for line in sys.stdin:
        request, changed = json.loads(line), {}
        for path, digest in request["seen"].items():
            content = read(path, request["limit"])
            if hashlib.sha256(content).hexdigest() != digest:
                changed[path] = base64.b64encode(content).decode()
            elif path in request["put"]:
                write(path, base64.b64decode(request["put"][path]))
        print(json.dumps(changed), flush=True)


if __name__ == "__main__":
    main()
