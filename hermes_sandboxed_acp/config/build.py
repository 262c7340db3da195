"""The `build` keys: how a profile's image is made."""

from dataclasses import dataclass
from typing import Any

from .values import mapping, scalar, text, variable

BASE_DOCKERFILE = "images/Dockerfile.base"
# Only our own Dockerfiles are accepted. A build has the network, so one that an agent could edit
# would be a way out.
DOCKERFILES = (BASE_DOCKERFILE, "images/Dockerfile.npm", "Dockerfile.junie", "Dockerfile.cursor")


def _dockerfile(value: Any) -> str:
    if (name := text(value).strip()) not in DOCKERFILES:
        raise ValueError(
            f"expected one of {', '.join(DOCKERFILES)}; build any other yourself and set `image`"
        )
    return name


@dataclass(frozen=True)
class Build:
    dockerfile: str | None = scalar(_dockerfile)
    # The image to start from, which has the user's toolchain.
    base: str | None = scalar(text)
    # The version of the agent's CLI.
    version: str | None = scalar(text)
    # The engine's network for the build's downloads.
    network: str | None = scalar(text)
    args: dict[str, str] = mapping(variable, text)
