"""Stamps what the git directories of a copied workspace hold. See files/copy/git_copy.py.

It is run as `list_git_directories.py ACTION FOLDER`, and reads its request from stdin:

    list    gives every name in some git directories a stamp
    git     runs one git command in each, to put what it holds into a form that can be copied

The agent owns the image and can replace this program, so the host trusts none of its answers.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
import subprocess
import sys
import time

from .stamps import SETTLE_NS, stamp


def statuses(directory: str, skipped: list[str], most: int) -> dict[str, os.stat_result]:
    found: dict[str, os.stat_result] = {}
    folders = [] if os.path.islink(directory) else [""]
    while folders and len(found) <= most:
        folder = folders.pop()
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if not os.access(f"{directory}/{folder}", os.R_OK | os.X_OK):
                os.chmod(f"{directory}/{folder}", 0o755)
            for item in list(os.scandir(f"{directory}/{folder}")):
                name = folder + item.name
                with contextlib.suppress(FileNotFoundError):
                    found[name] = item.stat(follow_symlinks=False)
                    if stat.S_ISDIR(found[name].st_mode) and name not in skipped:
                        folders.append(f"{name}/")
    return found


def listing() -> None:
    """Reads {"directories", "skipped", "most"}.

    For each directory it prints the number of names found, and then {name: stamp}, which is empty
    if there are more than `most`. A name in `skipped` gets an empty stamp, and is not entered.
    """
    request = json.load(sys.stdin)
    skipped, most = request["skipped"], request["most"]
    began = time.time_ns()
    listed = [statuses(directory, skipped, most) for directory in request["directories"]]
    # The host reads a file after this pause, so any write that it misses changes the stamp.
    if any(status.st_ctime_ns > began - SETTLE_NS for found in listed for status in found.values()):
        time.sleep(SETTLE_NS / 1e9)
    for found in listed:
        stamps = {name: "" if name in skipped else stamp(found[name]) for name in found}
        print(len(found))
        print(json.dumps(stamps if len(found) <= most else {}))


def run_git() -> None:
    """Reads {"directories", "arguments", "seconds"}, and prints 0 when it is over.

    A failure is not reported, since the host's next listing shows what came of it.
    """
    request = json.load(sys.stdin)
    deadline = time.monotonic() + request["seconds"]
    for directory in request["directories"]:
        command = ["git", f"--git-dir={directory}", *request["arguments"]]
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, stdout=subprocess.DEVNULL, timeout=deadline - time.monotonic())
    print(0)


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    {"list": listing, "git": run_git}[sys.argv[1]]()
