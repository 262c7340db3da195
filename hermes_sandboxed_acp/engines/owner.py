"""Which process a container belongs to, and whether that process is still there.

A container ends by itself when its owner's stream closes. One that was created and never started
does not, so each carries an owner label, and a sweep removes those whose owner is gone. The label
is `TABLE-PID-START`, such as `3f9a1c0e5b7d2a46-4182-991207`. TABLE stands for the process table in
which the pid is valid, and START tells the owner from a later process with the same pid.
"""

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
    """A container name that is also a valid pod name. One run may have several containers."""
    stem = "".join(
        letter if letter.isascii() and letter.isalnum() else "-" for letter in run_id.lower()
    )
    return f"{LABEL}-{stem[:40]}-{secrets.token_hex(3)}"


def labels_for(spec: ContainerSpec) -> dict[str, str]:
    return {**spec.labels, LABEL: spec.run_id, OWNER_LABEL: this_process()}


def this_process() -> str:
    """The owner label of the containers that we start."""
    return f"{process_table()}-{os.getpid()}-{_start_time(os.getpid())}"


def is_from_this_machine(labels: Mapping[str, str]) -> bool:
    return labels.get(OWNER_LABEL, "").startswith(f"{process_table()}-")


def is_leftover(labels: Mapping[str, str], *, running: bool, age: float) -> bool:
    """Whether a sweep may remove this container. `age` is in seconds.

    We cannot see another machine's processes, so its running containers are left to their lease.
    """
    pid, _, started = labels.get(OWNER_LABEL, "").partition("-")[2].partition("-")
    if not pid.isdecimal():
        return False
    if is_from_this_machine(labels):
        return not _is_alive(int(pid), started)
    return not running and age > ABANDONED_SECONDS


@functools.cache
def process_table() -> str:
    """An id that is the same for two processes only if a pid means the same to both."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        identity = boot + os.readlink("/proc/self/ns/pid")
    except OSError:
        identity = socket.gethostname()  # A system without /proc has no pid namespaces.
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def _start_time(pid: int) -> str:
    """In clock ticks since boot. It is `0` where that cannot be known, and `dead` for a zombie."""
    try:
        # The fields follow the program's name, which is in brackets and may hold anything.
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except (OSError, ValueError):
        return "0"
    return "dead" if state == "Z" else fields[18]


def _is_alive(pid: int, started: str) -> bool:
    try:
        # Signal 0 only tests for the process. Another user's process exists too.
        with contextlib.suppress(PermissionError):
            os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    return _start_time(pid) in (started, "0")
