"""Connects the SDK to the daemon, and learns what kind of engine it is."""

import contextlib
from dataclasses import dataclass
from typing import Any

import docker
from docker.errors import DockerException

from ..blocking import CALL_SECONDS, FIRST_CONTACT_SECONDS
from .address import Address
from .daemon import Daemon
from .discovery import find_address
from .errors import translate_errors, unreachable
from .ssh_adapter import SshAdapter

_OLDEST_API = "1.40"


@dataclass(frozen=True)
class Connection(Daemon):
    client: docker.DockerClient

    def create(self, request: dict[str, Any], name: str) -> None:
        """Create a container from plain JSON. The SDK's builder refuses fields that we need."""
        self.client.api.create_container_from_config(request, name)  # type: ignore[no-untyped-call]

    def translate_errors(self) -> contextlib.AbstractContextManager[None]:
        return translate_errors(self.name, self.address)


def connect(engine: str) -> Connection:
    """Blocks. Podman is recognised by its answer, whatever the config calls the engine."""
    address = find_address(engine)
    try:
        # A ping names the API version too, in a twentieth of the time of the SDK's negotiation.
        with contextlib.closing(_client(address, _OLDEST_API)) as first:
            pong = first.api.get(f"{first.api.base_url}/_ping", timeout=FIRST_CONTACT_SECONDS)
        pong.raise_for_status()
        version = pong.headers.get("Api-Version", _OLDEST_API)
        client, is_podman = _client(address, version), "Libpod-Api-Version" in pong.headers
        return Connection(address, version, is_podman, client.info(), client)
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
