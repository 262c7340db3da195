"""The `build` keys: how a profile's image is made."""

from dataclasses import dataclass
from typing import Any

from .values import mapping, scalar, text, variable

BASE_DOCKERFILE = "images/Dockerfile.base"
# Only our own: a build has the network, so a Dockerfile that an agent could edit would be a way out.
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
    base: str | None = scalar(text)  # the user's toolchain image
    version: str | None = scalar(text)  # of the agent's CLI
    network: str | None = scalar(text)  # the engine's network for the build's downloads
    args: dict[str, str] = mapping(variable, text)
