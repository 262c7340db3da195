"""Opens the engine that the settings name. Each is imported only if it is chosen."""

from typing import TYPE_CHECKING

from ..config.schema import ContainerSettings
from ..errors import UsageError
from .base import Engine

if TYPE_CHECKING:
    from docker import DockerClient


def open_engine(settings: ContainerSettings) -> Engine:
    """The engine connects when it is first asked for something, not here."""
    if settings.engine == "kubernetes":
        from .kubernetes.engine import KubernetesEngine

        return KubernetesEngine(settings.kubernetes, settings.runtime)
    from .docker.engine import DockerEngine

    return DockerEngine(settings.engine, settings.runtime)


def docker_client(settings: ContainerSettings) -> "DockerClient":
    """The SDK's client for work on images, connected. It blocks, and the caller closes it."""
    if settings.engine == "kubernetes":
        raise UsageError(
            "no_image_store",
            "Kubernetes builds and keeps no images.",
            "Build with `engine: docker`, push the image to a registry that the cluster can reach, "
            "and set `image`.",
        )
    from .docker.connection import connect
    from .docker.registry_logins import ignore_broken_helpers

    client = connect(settings.engine).client
    ignore_broken_helpers(client.api)
    return client
