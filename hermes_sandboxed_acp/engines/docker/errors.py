"""Turns the SDK's exceptions into errors with a cause and a remedy.

The class of the error matters too: a `TransientStartError` is tried again, and any other is not.
"""

import contextlib
import re
from collections.abc import Iterator

import requests
from docker.errors import APIError, DockerException

from ...errors import StartError, TransientStartError
from .address import Address

_HOW_TO_START = {
    "docker": "Start Docker, or point DOCKER_HOST or a Docker context at an engine that runs.",
    "podman": (
        "Run `systemctl --user start podman.socket` (as root, without --user), "
        "or set CONTAINER_HOST."
    ),
}
# These blame the request, but a second try may succeed: a race with a removal, or a busy daemon.
_RETRIED_STATUSES = (404, 408, 409, 429)


def unreachable(engine: str, address: Address, error: BaseException) -> StartError:
    """For a daemon that did not answer. `engine` is "docker" or "podman"."""
    cause, where = _root_cause(error), f"{engine.title()} at {address.url}"
    if address.over_ssh:
        return StartError(
            "engine_unreachable",
            f"Cannot reach {where}.",
            f"`ssh {address.url} docker version` must work without a question: "
            "use ssh-agent and a known host key.",
        )
    if isinstance(cause, PermissionError):
        return StartError(
            "engine_permission",
            f"You have no permission to use {where}.",
            "Join the group that owns the socket (usually `docker`) and log in again, "
            "or use rootless Podman.",
        )
    if isinstance(cause, TimeoutError):
        reason: object = "it does not answer"
    else:
        reason = getattr(cause, "strerror", None) or cause
    kind = TransientStartError if _is_transient(cause) else StartError
    return kind("engine_unreachable", f"Cannot reach {where}: {reason}.", _HOW_TO_START[engine])


@contextlib.contextmanager
def translate_errors(name: str, address: Address) -> Iterator[None]:
    """For calls to a daemon that has answered before. `name` is "Docker" or "Podman".

    Since it did answer, a failure counts as transient unless the daemon blames the request.
    """
    try:
        yield
    except APIError as error:
        final = error.is_client_error() and error.status_code not in _RETRIED_STATUSES
        kind = StartError if final else TransientStartError
        raise kind(
            "engine_failed",
            f"{name} refused: {error.explanation or error}",
            "Run `acp-sandbox doctor`, and see the engine's own log.",
        ) from None
    except (OSError, DockerException) as error:
        failure = unreachable(name.lower(), address, error)
        raise TransientStartError(failure.code, failure.message, failure.remedy) from None


@contextlib.contextmanager
def translate_refusals(image: str, runtime: str | None) -> Iterator[None]:
    """For the common reasons why a container cannot be created or started.

    The API has no codes for them, so they are recognised by the wording of Docker, Podman, runc
    and gVisor. Any other refusal passes on to `translate_errors`.
    """
    try:
        yield
    except APIError as error:
        if known := _known_refusal(str(error.explanation), image, runtime):
            raise known from None
        raise


def _known_refusal(text: str, image: str, runtime: str | None) -> StartError | None:
    if re.search("no such image|image not known", text, re.IGNORECASE):
        remedy = f"Build it with `acp-sandbox build AGENT`, or pull it: `docker pull {image}`."
        return StartError("image_missing", f"The image {image} is not on this engine.", remedy)
    if re.search(r"python3\W.*(not found|no such file)|(executable|failed to load).*python3", text):
        remedy = "Add python3 (3.9 or later) to the image, on its PATH."
        return StartError("python_missing", f"The image {image} has no python3.", remedy)
    if runtime and re.search("unknown.* runtime", text, re.IGNORECASE):
        return StartError(
            "runtime_missing",
            f"The engine has no runtime named {runtime}.",
            "Install it and list it under `runtimes` in the engine's daemon.json, "
            "or unset `runtime`.",
        )
    if re.search("mounts denied|bind source path does not exist", text, re.IGNORECASE):
        remedy = "Share the folder with the engine's virtual machine, or use --mode review."
        return StartError("mount_refused", f"The engine cannot mount a folder: {text}", remedy)
    return None


def _root_cause(error: BaseException) -> BaseException:
    """The socket's own error, which the SDK, requests and urllib3 have each wrapped."""
    while not isinstance(error, TimeoutError) and (inner := error.__cause__ or error.__context__):
        error = inner
    return error


def _is_transient(cause: BaseException) -> bool:
    """Whether something listens there, and is only restarting or overloaded."""
    if isinstance(cause, requests.HTTPError):
        return cause.response is not None and cause.response.status_code >= 500
    return isinstance(cause, ConnectionResetError | BrokenPipeError | BlockingIOError)
