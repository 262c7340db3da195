"""Where a daemon listens. `discovery.py` finds the one to use."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from docker.tls import TLSConfig

DOCKER_SOCKET = Path("/var/run/docker.sock")
ROOTFUL_PODMAN_SOCKET = Path("/run/podman/podman.sock")


@dataclass(frozen=True)
class Address:
    url: str  # The scheme is unix, tcp or ssh.
    tls: "TLSConfig | None" = None

    @property
    def socket(self) -> Path | None:
        """The path of the unix socket, or None for a daemon that is reached over the network."""
        scheme, _, path = self.url.partition("://")
        return Path("/", path) if scheme in ("unix", "http+unix") else None

    @property
    def over_ssh(self) -> bool:
        return self.url.startswith("ssh://")

    @property
    def endpoint(self) -> str:
        """The URL with its default port filled in, and with http or https in place of tcp."""
        from docker.utils import parse_host  # A local socket does without the SDK.

        return str(parse_host(self.url, tls=bool(self.tls)))


def usual_sockets() -> list[Path]:
    """Where engines listen by default. One that we do not use gives away the host as well."""
    return [
        DOCKER_SOCKET,
        _runtime_folder() / "docker.sock",
        ROOTFUL_PODMAN_SOCKET,
        *own_podman_sockets(),
    ]


def own_podman_sockets() -> list[Path]:
    machine = Path(os.environ.get("TMPDIR", "/tmp"), "podman/podman-machine-default-api.sock")
    return [
        _runtime_folder() / "podman/podman.sock",
        *([machine] if os.uname().sysname == "Darwin" else []),
    ]


def _runtime_folder() -> Path:
    return Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.geteuid()}")
