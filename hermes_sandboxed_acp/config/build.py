"""The `build` keys: how a profile's image is made."""

from dataclasses import dataclass

from .values import mapping, scalar, text


@dataclass(frozen=True)
class Build:
    dockerfile: str | None = scalar(text)
    args: dict[str, str] = mapping(text, text)
