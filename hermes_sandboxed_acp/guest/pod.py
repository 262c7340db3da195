"""The programs of a sandbox's pod. The first argument chooses one.

A process started by `exec` is not PID 1, so an agent with its uid could stop it. Therefore `exec`
starts a courier in a container of its own, and the courier hands its stdio to PID 1 of the agent's
container. They meet on abstract unix sockets, which the containers of a pod share. Nothing
untrusted runs until they have met, so nobody else can take the connection.
"""

from __future__ import annotations

import fcntl
import json
import os
import resource
import socket
import sys
import time
from typing import Any

from .interfaces import IFF_UP, IFREQ, outward_interfaces

AGENT, WATCHDOG = "\0acp-sandbox-agent", "\0acp-sandbox-watchdog"
SIOCSIFFLAGS = 0x8914


def routes() -> list[str]:
    """The interface of each route that leads out. `*` stands for a route that rejects."""
    found: list[str] = []
    for table, column, skip in (("route", 0, 1), ("ipv6_route", -1, 0)):
        if os.path.exists(f"/proc/net/{table}"):
            with open(f"/proc/net/{table}") as rows:
                found += [row.split()[column] for row in list(rows)[skip:]]
    return [name for name in found if name not in ("lo", "*")]


def reaches(canary: str | None) -> bool:
    """Whether a connection to ADDRESS:PORT opens. The default is the cluster's own API."""
    service = "{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}"
    host, _, port = (canary or service.format_map(os.environ)).rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=2).close()
    except OSError:
        return False
    return True


def accept_one(name: str, timeout: float) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(name)
        listener.listen(1)
        listener.settimeout(timeout)
        try:
            return listener.accept()[0]
        except OSError:
            sys.exit("the owner never came")


def dial(name: str) -> socket.socket:
    """Containers start in any order, so this waits up to 30 s for the listener."""
    connection = socket.socket(socket.AF_UNIX)
    for _ in range(1500):
        if not connection.connect_ex(name):
            return connection
        time.sleep(0.02)
    sys.exit("the pod's containers did not meet")


def prepare(uid: int, home: str, folders: list[str], cut_off: bool) -> None:
    """The init container: cut the network, and give the agent's uid its folders and a name."""
    if cut_off:
        with socket.socket() as handle:
            for name, flags in outward_interfaces().items():
                fcntl.ioctl(handle, SIOCSIFFLAGS, IFREQ.pack(name.encode(), flags & ~IFF_UP))
    for folder in folders:
        os.mkdir(folder, 0o755)
        os.chown(folder, uid, uid)
    for name, entry in (
        ("passwd", f"sandbox:x:{uid}:{uid}::{home}:/bin/sh"),
        ("group", f"sandbox:x:{uid}:"),
    ):
        with open(f"/etc/{name}", "rb") as theirs, open(f"/prepared/etc/{name}", "wb") as ours:
            ours.write(theirs.read().rstrip() + f"\n{entry}\n".encode())


def adopt(command: list[str], pids: int, timeout: float, cut_off: bool, canary: str | None) -> None:
    """PID 1 of the agent's container.

    It takes over the owner's stream, reports the pod's ways out in one line, and becomes the
    command only if there are none.
    """
    with accept_one(AGENT, timeout) as courier:
        _, descriptors, _, _ = socket.recv_fds(courier, 1, 3)
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    if cut_off:
        ways_out = sorted({*outward_interfaces(), *routes()})
    else:
        give_up = time.monotonic() + 10  # A policy takes effect a moment after the pod starts.
        while (reached := reaches(canary)) and time.monotonic() < give_up:
            time.sleep(0.2)
        ways_out = [canary or "the API's service"] if reached else []
    os.write(1, f"{', '.join(ways_out)}\n".encode())
    if ways_out:
        sys.exit(1)
    # A pod has no pid limit of its own. This one counts by uid, and the uid is this pod's alone.
    hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    resource.setrlimit(resource.RLIMIT_NPROC, (min(pids, hard) if hard > 0 else pids,) * 2)
    os.execvpe(
        command[0],
        command,
        {name: value for name, value in os.environ.items() if "KUBERNETES_" not in name},
    )


def watch(timeout: float) -> None:
    """PID 1 of the courier's container, which lasts as long as the courier."""
    accept_one(WATCHDOG, timeout).recv(1)


def carry() -> None:
    """The courier. It lasts until the agent's container ends, which closes the pipe."""
    errors, their_errors = os.pipe()
    with dial(WATCHDOG):
        with dial(AGENT) as agent:
            socket.send_fds(agent, [b"."], [0, 1, their_errors])
        os.close(their_errors)
        while data := os.read(errors, 4096):
            os.write(2, data)


def control(canary: str | None) -> None:
    """A pod outside the NetworkPolicy, which shows that the canary can be reached at all."""
    sys.exit(not any(reaches(canary) for _ in range(3)))


if __name__ == "__main__":
    roles: dict[str, Any] = {
        role.__name__: role for role in (prepare, adopt, watch, carry, control)
    }
    roles[sys.argv[1]](**json.loads(sys.argv[2]))
