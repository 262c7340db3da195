"""Fills each private dependency folder with a copy of the one that an earlier container made.

Its input is a JSON list of [source, target] pairs. The copy is made here in the container, where a
symlink in the agent's folder can lead to nothing of the host's.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys

if __name__ == "__main__":
    for source, target in json.load(sys.stdin):
        # This only empties the target, because a mount point itself cannot be removed.
        shutil.rmtree(target, ignore_errors=True)
        # The error comes at the end, and lists the sockets and unreadable files that were left out.
        with contextlib.suppress(shutil.Error):
            shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
        os.chmod(target, 0o755)
    print("true")
