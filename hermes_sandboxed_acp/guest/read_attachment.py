"""Reads one file that a reply asks Hermes to attach, and prints it in base64 with its real path.

It runs in the container, so that a symlink can lead only to what the agent could read anyway.
"""

from __future__ import annotations

import base64
import errno
import json
import os
import stat
import sys


def read(path: str, limit: int) -> bytes:
    # Without O_NONBLOCK, opening a named pipe would wait for a writer.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        raise OSError(errno.EINVAL, "not a regular file")
    with open(descriptor, "rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise OSError(errno.EFBIG, f"larger than {limit >> 20} MiB")
    return content


def main() -> None:
    request = json.load(sys.stdin)
    answer = {"path": os.path.realpath(request["path"])}
    try:
        answer["content"] = base64.b64encode(read(answer["path"], request["limit"])).decode()
    except OSError as error:
        answer["error"] = str(error.strerror)
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main()
