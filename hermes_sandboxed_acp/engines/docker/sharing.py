"""Finds out whether a path names the same files for the engine as for us.

A local socket proves nothing: behind it may be a virtual machine, or the host of the CI container
that we run in. There, a path of the same name can be missing, be someone else's folder, or be ours
behind a cache. So the answer comes from the kernel's mount tables where the engine is a process of
this machine, and otherwise from a marker file that the engine is asked to read.
"""

import atexit
import contextlib
import os
import re
import secrets
import socket
import struct
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from docker.errors import APIError

from ..base import Sharing
from .connection import Connection
from .unstarted import unstarted_container

_MARKER = ".acp-sandbox-probe-"
_MARKER_NAME = re.compile(re.escape(_MARKER) + "[0-9a-f]{16}")
_ABANDONED_SECONDS = 300  # Every call of a probe has timed out long before this.
_PEER_CREDENTIALS = struct.Struct("3i")  # pid, uid, gid


def probe(daemon: Connection, image: str, folders: Sequence[Path]) -> Sharing:
    """The worst answer for any of `folders`. Blocks."""
    if not daemon.address.socket:
        return Sharing.REMOTE
    # Under userns-remap no container can have the user's uid, so a mount would be of no use.
    if daemon.has("userns"):
        return Sharing.UNSEEN
    if has_our_mounts(daemon, folders):
        return Sharing.SHARED
    # Podman cannot be asked about a marker: it would make a folder of that name on its machine.
    # And a marker says nothing about another file system that is mounted further down.
    if daemon.podman or _has_mount_inside(folders):
        return Sharing.UNSEEN
    return _ask_about_markers(daemon, image, folders)


def has_our_mounts(daemon: Connection, folders: Sequence[Path]) -> bool:
    """Whether the engine is a process of this machine, with the same mounts at these paths.

    This is the ordinary case on Linux, and it takes no request to the engine.
    """
    machine = os.uname()
    theirs = ("Linux", daemon.info.get("Name"), daemon.info.get("KernelVersion"))
    if (machine.sysname, machine.nodename, machine.release) != theirs:
        return False
    try:
        pid = _listening_process(str(daemon.address.socket))
        # A forwarder's mounts say nothing about the engine's. Under socket activation the
        # listener is systemd, whose mounts the engine inherits.
        if _program(pid) not in (b"dockerd", b"podman", b"systemd"):
            return False
        return _mounts_around(pid, folders) == _mounts_around(os.getpid(), folders)
    except OSError:
        return False


def _listening_process(path: str) -> int:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(5)
        connection.connect(path)
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    return int(_PEER_CREDENTIALS.unpack(peer)[0])


def _program(pid: int) -> bytes:
    name = Path(f"/proc/{pid}/comm").read_bytes().strip()
    if name == b"exe":  # Rootless Podman 5 starts itself again as /proc/self/exe.
        return os.path.basename(Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0")[0])
    return name


def _mounts_around(pid: int, folders: Sequence[Path]) -> list[tuple[bytes, bytes, bytes]]:
    """The mount point, device and root of each mount above, at or inside one of the folders."""
    above = {os.fsencode(path) for folder in folders for path in (folder, *folder.parents)}
    inside = _prefixes(folders)
    found = []
    for line in Path(f"/proc/{pid}/mountinfo").read_bytes().splitlines():
        device, root, escaped = line.split(b" ")[2:5]
        point = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), escaped)
        if point in above or point.startswith(inside):
            found.append((point, device, root))
    return sorted(found)


def _has_mount_inside(folders: Sequence[Path]) -> bool:
    try:
        ours = _mounts_around(os.getpid(), folders)
    except OSError:
        return False  # There is no /proc here, so the check from inside the container must do.
    return any(point.startswith(_prefixes(folders)) for point, _, _ in ours)


def _prefixes(folders: Sequence[Path]) -> tuple[bytes, ...]:
    return tuple(os.fsencode(folder) + b"/" for folder in folders)


def _ask_about_markers(daemon: Connection, image: str, folders: Sequence[Path]) -> Sharing:
    """Has the engine read an empty file in each folder, and read it again once we have filled it.

    Docker refuses to create a container with a mount of a file that it cannot see. A share that
    caches attributes still reports the old size at the second reading. Nothing is started.
    """
    token = secrets.token_hex(16).encode()
    with contextlib.ExitStack() as cleanup:
        try:
            markers = dict(cleanup.enter_context(_marker(folder)) for folder in folders)
        except OSError:
            return Sharing.UNSEEN
        mounts = [
            {"Type": "bind", "Source": str(path), "Target": f"/probe/{path.name}", "ReadOnly": True}
            for path in markers
        ]
        try:
            container = cleanup.enter_context(unstarted_container(daemon, image, mounts))
            _read_markers(daemon, container)
            for descriptor in markers.values():
                os.write(descriptor, token)
            fresh = _read_markers(daemon, container).count(token)
        except APIError as error:
            if _MARKER in str(error.explanation):
                return Sharing.UNSEEN
            raise
    return Sharing.SHARED if fresh == len(markers) else Sharing.STALE


def _read_markers(daemon: Connection, container: str) -> bytes:
    """As an uncompressed tar archive, in which their contents appear as they are."""
    chunks, _ = daemon.client.api.get_archive(container, "/probe")
    return b"".join(chunks)


@contextlib.contextmanager
def _marker(folder: Path) -> Iterator[tuple[Path, int]]:
    """A new, empty file in `folder`, and a descriptor to write it by.

    Writing by path would follow a symlink that another agent had put in its place.
    """
    _remove_abandoned_markers(folder)
    path = folder / f"{_MARKER}{secrets.token_hex(8)}"

    def remove() -> None:
        path.unlink(missing_ok=True)

    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
    # This runs on a daemon thread, which Ctrl-C would end without reaching `finally`.
    atexit.register(remove)
    try:
        yield path, descriptor
    finally:
        os.close(descriptor)
        remove()
        atexit.unregister(remove)


def _remove_abandoned_markers(folder: Path) -> None:
    """Those of a probe that was killed."""
    for name in filter(_MARKER_NAME.fullmatch, os.listdir(folder)):
        with contextlib.suppress(OSError):
            if time.time() - (folder / name).lstat().st_mtime > _ABANDONED_SECONDS:
                (folder / name).unlink()
