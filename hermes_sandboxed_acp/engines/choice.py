"""The engine that the settings name."""

from typing import TYPE_CHECKING

from ..config.schema import Settings
from ..errors import UsageError
from .base import Engine

if TYPE_CHECKING:
    from docker import DockerClient


def open_engine(settings: Settings) -> Engine:
    """Connects to nothing yet."""
    if settings.container.engine == "kubernetes":
        from .kubernetes.engine import KubernetesEngine

        return KubernetesEngine(
            settings.container.kubernetes, settings.container.runtime, settings.turns.start_timeout
        )
    from .docker.engine import DockerEngine

    return DockerEngine(settings.container.engine, settings.container.runtime)


def docker_client(settings: Settings) -> "DockerClient":
    """The SDK's client for work on images, connected. Blocks; the caller closes it."""
    if settings.container.engine == "kubernetes":
        raise UsageError(
            "no_image_store",
            "Kubernetes builds and keeps no images.",
            "Build with `engine: docker`, push the image to a registry that the cluster can reach, and set `image`.",
        )
    from .docker.daemon import connect
    from .docker.registry_logins import ignore_broken_helpers

    client = connect(settings.container.engine).client
    ignore_broken_helpers(client.api)
    return client
