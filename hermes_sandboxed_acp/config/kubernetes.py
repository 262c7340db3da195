"""The `kubernetes` keys."""

from dataclasses import dataclass
from typing import Any

from .values import additive, boolean, choice, count, mapping, positive, scalar, size, text


def _endpoint(value: Any) -> str:
    host, _, port = text(value).strip().rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError(f"expected ADDRESS:PORT, not {value!r}")
    return f"{host}:{port}"


@dataclass(frozen=True)
class Kubernetes:
    context: str | None = scalar(text)
    namespace: str | None = scalar(text)
    runtime_class: str | None = scalar(text)  # by default, `runtime`
    pull_secrets: tuple[str, ...] = additive(text)
    pull_policy: str | None = scalar(choice("always", "ifnotpresent", "never"))
    node_selector: dict[str, str] = mapping(text, text)
    tolerations: tuple[str, ...] = additive(text)  # keys of taints
    cpu_request: float = scalar(positive, 0.25)
    memory_request: int = scalar(size, 512 << 20)
    disk: int = scalar(size, 10 << 30)  # for the workspace's copy
    deadline: int = scalar(
        count, 24 * 3600
    )  # seconds, after which the cluster ends a pod whatever it does
    accept_weaker_isolation: bool = scalar(boolean, False)
    canary: str | None = scalar(
        _endpoint
    )  # what the NetworkPolicy is tried on; by default the API's service
