"""The `workspace` keys."""

from dataclasses import dataclass

from .values import additive, choice, scalar, text


@dataclass(frozen=True)
class WorkspaceSettings:
    mode: str = scalar(choice("direct", "readonly", "review"), "direct")
    path: str | None = scalar(text)
    hide: tuple[str, ...] = additive(text)
    reveal: tuple[str, ...] = additive(text)
    protect: tuple[str, ...] = additive(text)
    unprotect: tuple[str, ...] = additive(text)
    private: tuple[str, ...] = additive(text)
