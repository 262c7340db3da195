"""The `kubernetes` keys: where a sandbox's pod runs, and what it asks of the cluster."""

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
    # Unless this is set, the key `runtime` names the RuntimeClass.
    runtime_class: str | None = scalar(text)
    pull_secrets: tuple[str, ...] = additive(text)
    pull_policy: str | None = scalar(choice("always", "ifnotpresent", "never"))
    node_selector: dict[str, str] = mapping(text, text)
    # The keys of the taints to tolerate.
    tolerations: tuple[str, ...] = additive(text)
    cpu_request: float = scalar(positive, 0.25)
    memory_request: int = scalar(size, 512 << 20)
    # The room for the copy of the workspace.
    disk: int = scalar(size, 10 << 30)
    # The seconds after which the cluster ends a pod, whatever it is doing.
    deadline: int = scalar(count, 24 * 3600)
    accept_weaker_isolation: bool = scalar(boolean, False)
    # An address that the pod must fail to reach, to show that the NetworkPolicy is enforced. By
    # default it is the service of the cluster's API.
    canary: str | None = scalar(_endpoint)
