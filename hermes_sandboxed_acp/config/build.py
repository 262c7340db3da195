"""The `build` keys: how a profile's image is made."""

import re
from dataclasses import dataclass
from typing import Any

from .values import Parser, additive, mapping, scalar, section, text, variable

BASE_DOCKERFILE = "images/Dockerfile.base"
PACKAGES_DOCKERFILE = "images/Dockerfile.packages"
# Only our own Dockerfiles are accepted. A build has the network, so one that an agent could edit
# would be a way out.
DOCKERFILES = (
    *(BASE_DOCKERFILE, "images/Dockerfile.npm", "images/Dockerfile.pypi"),
    *("Dockerfile.junie", "Dockerfile.cursor"),
)


def _dockerfile(value: Any) -> str:
    if (name := text(value).strip()) not in DOCKERFILES:
        raise ValueError(
            f"expected one of {', '.join(DOCKERFILES)}; build any other yourself and set `image`"
        )
    return name


def _package(shape: str, example: str) -> Parser:
    """A name with an optional version. No shape admits an option, a path, a URL or a blank."""

    def parse(value: Any) -> str:
        if not re.fullmatch(shape, name := text(value).strip(), re.ASCII):
            raise ValueError(f"expected a package's name, as in {example}, not {name!r}")
        return name

    return parse


# To apt, a last `-` means that the package is to be removed.
_APT = r"[a-z0-9][a-z0-9.+-]*(:[a-z0-9]+)?(=[0-9][\w.+:~*-]*)?(?<!-)"
_PIP_VERSION = r"([=!~<>]=|[<>])[0-9][\w.+!*]*"
_PIP = rf"[A-Za-z0-9][\w.-]*(\[[\w.,-]+\])?({_PIP_VERSION}(,{_PIP_VERSION})*)?"
_NPM = r"(@[a-z0-9][\w.-]*/)?[A-Za-z0-9][\w.-]*(@([~^]|[<>]?=?)[A-Za-z0-9][\w.+-]*)?"


@dataclass(frozen=True)
class Packages:
    """What is installed on top of the agent's image."""

    apt: tuple[str, ...] = additive(_package(_APT, "maven or maven=3.8.7-1"))
    pip: tuple[str, ...] = additive(_package(_PIP, "poetry or poetry==2.1.3"))
    npm: tuple[str, ...] = additive(_package(_NPM, "typescript or typescript@5.8"))

    def __bool__(self) -> bool:
        return bool(self.apt or self.pip or self.npm)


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
    packages: Packages = section(Packages)
