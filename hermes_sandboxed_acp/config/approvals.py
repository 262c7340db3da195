"""The `approvals` and `reviewer` keys."""

from dataclasses import dataclass

from .values import additive, choice, positive, scalar, text


@dataclass(frozen=True)
class Approvals:
    allow: tuple[str, ...] = additive(text)
    deny: tuple[str, ...] = additive(text)
    timeout: float = scalar(positive, 300.0)


@dataclass(frozen=True)
class Reviewer:
    provider: str | None = scalar(choice("typesafe-jev"))
    base_url: str | None = scalar(text)
    model: str = scalar(text, "jev-latest")
    policy: str = scalar(text, "")
