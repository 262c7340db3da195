"""Prints a line whenever a file is written in the folders of the login files. See agents/logins.py.

It reads one line of JSON, the files' paths in HOME. Its first line says that it is watching.
"""

import ctypes
import json
import os
import sys

CLOSE_WRITE, MOVED_TO = 0x8, 0x80


def main() -> None:
    os.chdir(os.environ["HOME"])
    libc = ctypes.CDLL(None)
    events = libc.inotify_init()
    for folder in {os.path.dirname(path) or "." for path in json.loads(sys.stdin.readline())}:
        libc.inotify_add_watch(events, os.fsencode(folder), CLOSE_WRITE | MOVED_TO)
    while True:
        print(flush=True)
        os.read(events, 1 << 16)


if __name__ == "__main__":
    main()
