"""Finds the address of the daemon, by the same rules as the `docker` and `podman` commands."""

import os
from dataclasses import dataclass
from pathlib import Path

from docker.context import ContextAPI
from docker.errors import DockerException
from docker.tls import TLSConfig
from docker.utils import kwargs_from_env, parse_host

from ...errors import StartError

_DOCKER_SOCKET = Path("/var/run/docker.sock")
_ROOTFUL_PODMAN_SOCKET = Path("/run/podman/podman.sock")


@dataclass(frozen=True)
class Address:
    url: str  # The scheme is unix, tcp or ssh.
    tls: TLSConfig | None = None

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
        return str(parse_host(self.url, tls=bool(self.tls)))


def find_address(engine: str) -> Address:
    """`engine` is "docker" or "podman". Nothing is connected to."""
    try:
        address = _podman_address() if engine == "podman" else _docker_address()
        parse_host(address.url)
    except (DockerException, ValueError) as error:
        remedy = "Check DOCKER_HOST, DOCKER_CERT_PATH, CONTAINER_HOST and `docker context ls`."
        raise StartError(
            "engine_unreachable", f"The engine's address cannot be used: {error}", remedy
        ) from None
    return address


def usual_sockets() -> list[Path]:
    """Where engines listen by default. One that we do not use gives away the host as well."""
    return [
        _DOCKER_SOCKET,
        _runtime_folder() / "docker.sock",
        _ROOTFUL_PODMAN_SOCKET,
        *_own_podman_sockets(),
    ]


def _docker_address() -> Address:
    """DOCKER_HOST, or else DOCKER_CONTEXT, the current context, and the default socket."""
    found = kwargs_from_env()
    if "base_url" not in found:
        name = os.environ.get("DOCKER_CONTEXT")
        if name and not ContextAPI.get_context(name):
            raise ValueError(f"there is no Docker context named {name!r}")
        found |= ContextAPI.kwargs_from_context(name or None)
    url = found.get("base_url", f"unix://{_DOCKER_SOCKET}").replace("http+unix:", "unix:")
    return Address(url, None if url.startswith(("unix:", "ssh:")) else found.get("tls"))


def _podman_address() -> Address:
    """CONTAINER_HOST, or else this user's socket if it exists, and then DOCKER_HOST."""
    if url := os.environ.get("CONTAINER_HOST"):
        return Address(url)
    candidates = _own_podman_sockets() if os.geteuid() else [_ROOTFUL_PODMAN_SOCKET]
    if present := [path for path in candidates if os.path.exists(path)]:
        return Address(f"unix://{present[0]}")
    if os.environ.get("DOCKER_HOST"):
        return _docker_address()
    # Nothing listens there, but the error will then name the socket that the user should start.
    return Address(f"unix://{candidates[0]}")


def _own_podman_sockets() -> list[Path]:
    machine = Path(os.environ.get("TMPDIR", "/tmp"), "podman/podman-machine-default-api.sock")
    return [
        _runtime_folder() / "podman/podman.sock",
        *([machine] if os.uname().sysname == "Darwin" else []),
    ]


def _runtime_folder() -> Path:
    return Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.geteuid()}")
