"""The `kubernetes` keys."""

from dataclasses import dataclass

from .values import boolean, scalar, text


@dataclass(frozen=True)
class Kubernetes:
    namespace: str | None = scalar(text)
    accept_weaker_isolation: bool = scalar(boolean, False)
