"""Finds the address of the daemon, by the same rules as the `docker` and `podman` commands."""

import os

from docker.context import ContextAPI
from docker.errors import DockerException
from docker.utils import kwargs_from_env, parse_host

from ...errors import StartError
from .address import DOCKER_SOCKET, ROOTFUL_PODMAN_SOCKET, Address, own_podman_sockets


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


def _docker_address() -> Address:
    """DOCKER_HOST, or else DOCKER_CONTEXT, the current context, and the default socket."""
    found = kwargs_from_env()
    if "base_url" not in found:
        name = os.environ.get("DOCKER_CONTEXT")
        if name and not ContextAPI.get_context(name):
            raise ValueError(f"there is no Docker context named {name!r}")
        found |= ContextAPI.kwargs_from_context(name or None)
    url = found.get("base_url", f"unix://{DOCKER_SOCKET}").replace("http+unix:", "unix:")
    return Address(url, None if url.startswith(("unix:", "ssh:")) else found.get("tls"))


def _podman_address() -> Address:
    """CONTAINER_HOST, or else this user's socket if it exists, and then DOCKER_HOST."""
    if url := os.environ.get("CONTAINER_HOST"):
        return Address(url)
    candidates = own_podman_sockets() if os.geteuid() else [ROOTFUL_PODMAN_SOCKET]
    if present := [path for path in candidates if os.path.exists(path)]:
        return Address(f"unix://{present[0]}")
    if os.environ.get("DOCKER_HOST"):
        return _docker_address()
    # Nothing listens there, but the error will then name the socket that the user should start.
    return Address(f"unix://{candidates[0]}")
