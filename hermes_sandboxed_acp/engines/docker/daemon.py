"""Connects to the daemon, and learns what kind of engine it is."""

import contextlib
from dataclasses import dataclass
from typing import Any

import docker
from docker.errors import DockerException

from ..blocking import CALL_SECONDS, FIRST_CONTACT_SECONDS
from .address import Address, find_address
from .errors import translate_errors, unreachable
from .ssh import SshAdapter

_OLDEST_API = "1.40"


@dataclass(frozen=True)
class Daemon:
    """A daemon that has answered. `info` is its report on itself, as `docker info` shows it."""

    address: Address
    client: docker.DockerClient
    podman: bool
    info: dict[str, Any]

    @property
    def name(self) -> str:
        return "Podman" if self.podman else "Docker"

    @property
    def rootless(self) -> bool:
        return self.has("rootless") or bool(self.info.get("Rootless"))

    def create(self, request: dict[str, Any], name: str) -> None:
        """Create a container from plain JSON. The SDK's builder refuses fields that we need."""
        self.client.api.create_container_from_config(request, name)  # type: ignore[no-untyped-call]

    def translate_errors(self) -> contextlib.AbstractContextManager[None]:
        return translate_errors(self.name, self.address)

    def has(self, security_option: str) -> bool:
        """Whether the daemon reports an option such as "rootless", "selinux" or "userns"."""
        return any(
            f"name={security_option}" in entry.split(",")
            for entry in self.info.get("SecurityOptions") or ()
        )


def connect(engine: str) -> Daemon:
    """Blocks. Podman is recognised by its answer, whatever the config calls the engine."""
    address = find_address(engine)
    try:
        # A ping names the API version too, in a twentieth of the time of the SDK's negotiation.
        with contextlib.closing(_client(address, _OLDEST_API)) as first:
            pong = first.api.get(f"{first.api.base_url}/_ping", timeout=FIRST_CONTACT_SECONDS)
        pong.raise_for_status()
        client = _client(address, pong.headers.get("Api-Version", _OLDEST_API))
        return Daemon(address, client, "Libpod-Api-Version" in pong.headers, client.info())
    except (OSError, DockerException) as error:
        raise unreachable(engine, address, error) from None


def _client(address: Address, version: str) -> docker.DockerClient:
    # For SSH the SDK is given a placeholder, and our own adapter carries every request.
    url = "unix://ssh" if address.over_ssh else address.url
    client = docker.DockerClient(
        url, version=version, timeout=int(CALL_SECONDS), tls=address.tls or False
    )
    if address.over_ssh:
        client.api.mount("http+docker://", SshAdapter(address.url))
    # Otherwise REQUESTS_CA_BUNDLE would replace the engine's own CA.
    client.api.trust_env = False
    return client
