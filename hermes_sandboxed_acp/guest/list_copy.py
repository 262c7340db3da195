"""Gives the paths of a copied workspace their stamps. See `listing` in files/copy/transfer.py.

It is run as `list_copy.py list FOLDER`. The request has the digest of each folder as the host knows
it, and only the folders that differ are sent. The host trusts the answer only before an agent runs.
"""

from __future__ import annotations

import json
import os
import stat
import sys
import time
from collections.abc import Iterable

from .descend import descend
from .stamps import FOLDER_STAMP, LOCAL_DISKS, SETTLE_NS, digest_of_folder, stamp


class Lister:
    def __init__(
        self,
        digests: dict[str, str],
        staying: list[str],
        depth: int,
        length: int,
        only_known: bool,
        reset: bool,
    ) -> None:
        self.digests, self.depth, self.length = digests, depth, length
        self.staying = {".git", *staying}  # A name counts anywhere, and "/PATH" in one place.
        self.only_known, self.reset = only_known, reset
        self.now = time.time_ns()
        self.trusts_times = not reset or keeps_change_times()
        self.umask = os.umask(0)
        self.unvisited = [""]
        self.count = 0
        self.stamps: dict[str, str] = {}  # of the paths in the folders that differ
        self.folders: dict[str, str] = {}  # those folders, as the keys

    def visit(self, folder: str) -> None:
        if not os.access(folder or ".", os.R_OK | os.X_OK):
            os.chmod(folder or ".", 0o755)
        descriptor = os.open(folder or ".", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if self.reset:
                self.make_ordinary(descriptor)
            stamps, is_settled = self.stamps_in(folder, descriptor)
        finally:
            os.close(descriptor)
        self.count += len(stamps)
        if not (is_settled and self.digests.get(folder) == digest_of_folder(stamps)):
            prefix = f"{folder}/" if folder else ""
            self.folders[folder] = ""
            self.stamps.update((prefix + name, found) for name, found in stamps.items())

    def stamps_in(self, folder: str, descriptor: int) -> tuple[dict[str, str], bool]:
        """Also says whether all have settled. One that has not ends in a question mark."""
        stamps, is_settled, lately = {}, True, self.now - SETTLE_NS
        for name in os.listdir(descriptor):
            try:
                status = os.lstat(name, dir_fd=descriptor)
            except FileNotFoundError:
                continue
            if stat.S_ISDIR(status.st_mode):
                stamps[name] = self.folder_stamp(f"{folder}/{name}" if folder else name, name)
            elif name == ".git":
                stamps[name] = ""
            elif status.st_ctime_ns > lately or (self.reset and self.could_be_forged(status)):
                stamps[name], is_settled = stamp(status) + "?", False
            else:
                stamps[name] = stamp(status)
        return stamps, is_settled

    def folder_stamp(self, path: str, name: str) -> str:
        """A folder that stays here has an empty stamp. This also notes the folders to enter."""
        if not self.reset:
            if name in self.staying or f"/{path}" in self.staying or is_environment(path):
                return ""
            if path.count("/") >= self.depth or len(path) > self.length:
                files = sum(not stat.S_ISDIR(found.st_mode) for _, _, found in descend(path))
                return f"{stat.S_IFDIR} {files} "
        # To pass over `.GIT` only saves work. The host refuses `.git` in every other spelling.
        if path in self.digests if self.only_known else name.lower() != ".git":
            self.unvisited.append(path)
        return FOLDER_STAMP

    def could_be_forged(self, status: os.stat_result) -> bool:
        """Where times are in whole seconds, an agent could have written in the same one as we."""
        return not (self.trusts_times and status.st_ctime_ns % 10**9)

    def make_ordinary(self, folder: int) -> None:
        """Undoes what an earlier agent did to the folder itself."""
        try:
            names = os.listxattr(folder)
        except OSError:
            names = []
        for name in names:
            if name.startswith(("user.", "system.posix_acl_")):
                os.fchmod(folder, 0o700)
                os.removexattr(folder, name)
        status, mode = os.fstat(folder), 0o777 & ~self.umask
        if status.st_uid == os.getuid():  # Some engines give the top folder to root.
            if status.st_gid != os.getgid():
                os.fchown(folder, -1, os.getgid())
            if stat.S_IMODE(status.st_mode) != mode or names:
                os.fchmod(folder, mode)


def keeps_change_times() -> bool:
    here = os.stat(".").st_dev
    device = f"{os.major(here)}:{os.minor(here)}"
    with open("/proc/self/mountinfo", errors="replace") as table:
        rows = [line.split(" ") for line in table]
    # Btrfs gives a subvolume a device of its own, so the mount point counts too.
    ours = [row for row in rows if device == row[2] or os.getcwd() == row[4]]
    return bool(ours) and ours[-1][ours[-1].index("-") + 1] in LOCAL_DISKS


def bulkiest_first(paths: Iterable[str], known: set[str]) -> list[str]:
    """The new paths, with those of a build's output before the few beside it.

    They are grouped by their outermost new folder, or else by the known folder that they lie in.
    """
    groups: dict[str, list[str]] = {}
    group_below: dict[str, str] = {}
    for path in paths:  # A folder is listed before what it holds.
        if path not in known:
            parent = os.path.dirname(path)
            group_below[path] = group_below.get(parent, path)
            groups.setdefault(group_below.get(parent, f"{parent}/"), []).append(path)
    by_size = sorted(groups.values(), key=len, reverse=True)
    return [path for group in by_size for path in reversed(group)]


def is_environment(path: str) -> bool:
    """Whether the folder is a virtual environment or a conda one."""

    def has_any(*names: str) -> bool:
        return any(os.path.lexists(f"{path}/{name}") for name in names)

    return has_any("pyvenv.cfg", "conda-meta") and has_any("bin", "lib")


def main() -> None:
    """Prints our clock, the number of paths that are left out, the stamps, and their folders.

    If there are too many paths, the host asks again and says which ones it knows. Only new paths
    are then left out, since the host would take a known one for deleted.
    """
    request = json.load(sys.stdin)
    most, known = request.pop("most"), request.pop("known", None)
    lister = Lister(**request)
    while lister.unvisited and (lister.count <= most or known is not None):
        try:  # noqa: SIM105 - importing contextlib would slow every turn
            lister.visit(lister.unvisited.pop())
        except (FileNotFoundError, NotADirectoryError):
            pass
    left_out, stamps, folders = max(0, lister.count - most), lister.stamps, lister.folders
    if left_out and known is None:
        stamps, folders = {}, {}
    elif left_out:
        for path in bulkiest_first(stamps, set(known))[:left_out]:
            del stamps[path]
        folders = {folder: "" for folder in folders if not folder or folder in stamps}
    for answer in (lister.now, left_out, stamps, folders):
        print(json.dumps(answer))


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    main()
