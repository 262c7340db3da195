"""First contact with the engine: a client, and what kind of engine it is."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import docker
import requests
from docker.errors import APIError, DockerException

from ...errors import StartError, TransientStartError
from ..blocking import CALL_SECONDS, FIRST_CONTACT_SECONDS
from .address import Address, find_address
from .ssh import SshAdapter

_OLDEST_API = "1.40"
_HOW_TO_START = {
    "docker": "Start Docker, or point DOCKER_HOST or a Docker context at an engine that runs.",
    "podman": "Run `systemctl --user start podman.socket` (as root, without --user), or set CONTAINER_HOST.",
}


@dataclass(frozen=True)
class Daemon:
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
        """From a plain request, because the SDK's own builder refuses fields that we need."""
        self.client.api.create_container_from_config(request, name)  # type: ignore[no-untyped-call]

    def has(self, security_option: str) -> bool:
        return any(
            f"name={security_option}" in entry.split(",")
            for entry in self.info.get("SecurityOptions") or ()
        )


def connect(engine: str) -> Daemon:
    address = find_address(engine)
    try:
        # A ping names the API version too, and takes a twentieth of the time of the SDK's own negotiation.
        with contextlib.closing(_client(address, _OLDEST_API)) as first:
            pong = first.api.get(f"{first.api.base_url}/_ping", timeout=FIRST_CONTACT_SECONDS)
        pong.raise_for_status()
        client = _client(address, pong.headers.get("Api-Version", _OLDEST_API))
        return Daemon(address, client, "Libpod-Api-Version" in pong.headers, client.info())
    except (OSError, DockerException) as error:
        raise unreachable(engine, address, error) from None


def unreachable(engine: str, address: Address, error: BaseException) -> StartError:
    cause = root_cause(error)
    if address.over_ssh:
        remedy = f"`ssh {address.url} docker version` must work without a question: use ssh-agent and a known host key."
        return StartError(
            "engine_unreachable", f"Cannot reach {engine.title()} at {address.url}.", remedy
        )
    if isinstance(cause, PermissionError):
        return StartError(
            "engine_permission",
            f"You have no permission to use {engine.title()} at {address.url}.",
            "Join the group that owns the socket (usually `docker`) and log in again, or use rootless Podman.",
        )
    passing = isinstance(cause, ConnectionResetError | BrokenPipeError | BlockingIOError) or (
        isinstance(cause, requests.HTTPError)
        and cause.response is not None
        and cause.response.status_code >= 500
    )
    reason = (
        "it does not answer"
        if isinstance(cause, TimeoutError)
        else getattr(cause, "strerror", None) or cause
    )
    return (TransientStartError if passing else StartError)(
        "engine_unreachable",
        f"Cannot reach {engine.title()} at {address.url}: {reason}.",
        _HOW_TO_START[engine],
    )


def root_cause(error: BaseException) -> BaseException:
    while inner := error.__cause__ or error.__context__:
        if isinstance(error, TimeoutError):
            break
        error = inner
    return error


@contextlib.contextmanager
def explained(daemon: Daemon) -> Iterator[None]:
    """Once the engine has answered, a failed call is taken for a hiccup unless the engine blames the request."""
    try:
        yield
    except APIError as error:
        final = error.is_client_error() and error.status_code not in (404, 408, 409, 429)
        raise (StartError if final else TransientStartError)(
            "engine_failed",
            f"{daemon.name} refused: {error.explanation or error}",
            "Run `acp-sandbox doctor`, and see the engine's own log.",
        ) from None
    except (OSError, DockerException) as error:
        failure = unreachable(daemon.name.lower(), daemon.address, error)
        raise TransientStartError(failure.code, failure.message, failure.remedy) from None


def _client(address: Address, version: str) -> docker.DockerClient:
    url = "unix://ssh" if address.over_ssh else address.url
    client = docker.DockerClient(
        url, version=version, timeout=int(CALL_SECONDS), tls=address.tls or False
    )
    if address.over_ssh:
        client.api.mount("http+docker://", SshAdapter(address.url))
    client.api.trust_env = False  # or REQUESTS_CA_BUNDLE would replace the engine's own CA
    return client
