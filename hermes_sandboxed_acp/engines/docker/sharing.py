"""Whether a path means the same to the engine as to us."""

import contextlib
import os
import re
import secrets
import socket
import struct
from collections.abc import Sequence
from pathlib import Path

from docker.errors import APIError

from .daemon import Daemon
from .unstarted import unstarted_container


def sees(daemon: Daemon, image: str, folders: Sequence[Path]) -> bool:
    # Under userns-remap no container can have the user's uid, so a mount would be of no use.
    if not daemon.address.socket or daemon.has("userns"):
        return False
    # Podman cannot be asked about a marker: it would make a folder of that name on its own machine.
    return _has_our_mounts(daemon, folders) or (
        not daemon.podman and _finds_markers(daemon, image, folders)
    )


def _has_our_mounts(daemon: Daemon, folders: Sequence[Path]) -> bool:
    """The ordinary case, at no cost: the engine is a process of this machine, with the same mounts at these paths."""
    machine = os.uname()
    theirs = ("Linux", daemon.info.get("Name"), daemon.info.get("KernelVersion"))
    if (machine.sysname, machine.nodename, machine.release) != theirs:
        return False
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(5)
            connection.connect(str(daemon.address.socket))
            pid, _, _ = struct.unpack(
                "3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
        # A forwarder's mounts say nothing about the engine's. Under socket activation the listener is systemd.
        return _program(pid) in (b"dockerd", b"podman", b"systemd") and (
            _mounts(pid, folders) == _mounts(os.getpid(), folders)
        )
    except OSError:
        return False


def _program(pid: int) -> bytes:
    name = Path(f"/proc/{pid}/comm").read_bytes().strip()
    if name == b"exe":  # rootless Podman 5 starts itself again as /proc/self/exe
        return os.path.basename(Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0")[0])
    return name


def _mounts(pid: int, folders: Sequence[Path]) -> list[tuple[bytes, ...]]:
    """The device, root and mount point of every mount above one of the folders."""
    above = {os.fsencode(path) for folder in folders for path in (folder, *folder.parents)}
    rows = (
        line.split(b" ")[2:5] for line in Path(f"/proc/{pid}/mountinfo").read_bytes().splitlines()
    )
    return sorted(tuple(row) for row in rows if _unescape(row[2]) in above)


def _unescape(path: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), path)


def _finds_markers(daemon: Daemon, image: str, folders: Sequence[Path]) -> bool:
    """Docker refuses to create a container with a mount of a file that it cannot see. Nothing is started."""
    markers = [folder / f".acp-sandbox-probe-{secrets.token_hex(8)}" for folder in folders]
    mounts = [
        {"Type": "bind", "Source": str(path), "Target": f"/{path.name}", "ReadOnly": True}
        for path in markers
    ]
    with contextlib.ExitStack() as cleanup:
        try:
            for marker in markers:
                marker.touch(exist_ok=False)
                cleanup.callback(marker.unlink, missing_ok=True)
        except OSError:
            return False
        try:
            cleanup.enter_context(unstarted_container(daemon, image, mounts))
        except APIError as error:
            if ".acp-sandbox-probe-" in str(error.explanation):
                return False
            raise
    return True
