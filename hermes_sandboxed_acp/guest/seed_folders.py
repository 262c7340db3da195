"""Fills private folders with copies. It runs in the container, where a symlink can lead to nothing of the host's."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys

if __name__ == "__main__":
    for source, target in json.load(sys.stdin):
        shutil.rmtree(target, ignore_errors=True)  # empties it: a mount point itself stays
        with contextlib.suppress(
            shutil.Error
        ):  # lists the sockets and unreadable files that it left out
            shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
        os.chmod(target, 0o755)
    print("true")
