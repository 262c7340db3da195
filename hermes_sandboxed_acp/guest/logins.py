"""Keeps the login files in HOME in step with the host. The host's half is `agents/logins.py`.

Each line from the host is {"seen": {PATH: SHA256}, "put": {PATH: BASE64}, "limit": BYTES}. The
answer is one line, {PATH: BASE64}, with the files that no longer have the digest that was seen.
"""

from __future__ import annotations

import base64
import hashlib
import json
import os
import sys


def read(path: str, limit: int) -> bytes:
    """The file's content, or nothing unless it is a readable file within the limit."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            content = file.read(limit + 1) or b""
    except OSError:
        return b""
    return content if len(content) <= limit else b""


def write(path: str, content: bytes) -> None:
    """Replace the file by a rename, so that the agent never reads half of it."""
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
            # A file that changed here is reported and not overwritten: it may hold a newer token.
            if hashlib.sha256(content).hexdigest() != digest:
                changed[path] = base64.b64encode(content).decode()
            elif path in request["put"]:
                write(path, base64.b64decode(request["put"][path]))
        print(json.dumps(changed), flush=True)


if __name__ == "__main__":
    main()
