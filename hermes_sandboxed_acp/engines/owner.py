"""Which process a container belongs to, and whether that process is still there."""

import contextlib
import functools
import hashlib
import os
import secrets
import socket
from collections.abc import Mapping
from pathlib import Path

from .base import LABEL, ContainerSpec

OWNER_LABEL = f"{LABEL}.owner"

# No owner takes this long between creating a container and starting it.
ABANDONED_SECONDS = 3600


def new_name(run_id: str) -> str:
    """A run may replace its container, so its id alone is not enough."""
    stem = "".join(
        letter if letter.isascii() and letter.isalnum() else "-" for letter in run_id.lower()
    )
    return f"{LABEL}-{stem[:40]}-{secrets.token_hex(3)}"


def labels_for(spec: ContainerSpec) -> dict[str, str]:
    return {**spec.labels, LABEL: spec.run_id, OWNER_LABEL: this_process()}


def this_process() -> str:
    return f"{process_table()}-{os.getpid()}-{_birth(os.getpid())}"


def is_from_this_machine(labels: Mapping[str, str]) -> bool:
    return labels.get(OWNER_LABEL, "").startswith(f"{process_table()}-")


def is_leftover(labels: Mapping[str, str], *, running: bool, age: float) -> bool:
    """Another machine's running container is left to its lease."""
    pid, _, birth = labels.get(OWNER_LABEL, "").partition("-")[2].partition("-")
    if not pid.isdecimal():
        return False
    if is_from_this_machine(labels):
        return not _lives(int(pid), birth)
    return not running and age > ABANDONED_SECONDS


@functools.cache
def process_table() -> str:
    """The same for two processes only if a pid means the same to both."""
    try:
        identity = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink(
            "/proc/self/ns/pid"
        )
    except OSError:
        identity = socket.gethostname()
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def _birth(pid: int) -> str:
    """Tells a process from a later one with its pid: `0` where that cannot be known, `dead` for a zombie."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except (OSError, ValueError):
        return "0"
    return "dead" if state == "Z" else fields[18]


def _lives(pid: int, birth: str) -> bool:
    try:
        with contextlib.suppress(PermissionError):
            os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    return _birth(pid) in (birth, "0")
