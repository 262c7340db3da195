"""Removes a large folder of our own state after the command has returned.

To remove a file can take as long as to write it. Nothing that a container can write may be given.
"""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from . import nofollow

FOLDER = "trash"

_MOST_REMOVED_AT_ONCE = 1000
_REMOVER = "import shutil, sys; [shutil.rmtree(path, True) for path in sys.argv[1:]]"


def remove_without_waiting(folder: Path, *, home: Path) -> None:
    """The folder's name is free at once. What a kill has left in the trash goes along with it."""
    if len(nofollow.names_in(folder)) > _MOST_REMOVED_AT_ONCE:
        with contextlib.suppress(OSError):
            (trash := home / FOLDER).mkdir(mode=0o700, exist_ok=True)
            folder = folder.rename(trash / secrets.token_hex(8))
            command = [sys.executable, "-I", "-S", "-c", _REMOVER, *map(str, trash.iterdir())]
            with open(os.devnull, "r+b") as nowhere:
                remover = subprocess.Popen(
                    command, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True
                )
            threading.Thread(target=remover.wait, daemon=True).start()
            return
    shutil.rmtree(folder, ignore_errors=True)
