"""What we know of a daemon that has answered. `connection.py` finds it out."""

from dataclasses import dataclass
from typing import Any

from .address import Address


@dataclass(frozen=True)
class Daemon:
    """`info` is its report on itself, as `docker info` shows it."""

    address: Address
    api_version: str
    podman: bool
    info: dict[str, Any]

    @property
    def name(self) -> str:
        return "Podman" if self.podman else "Docker"

    @property
    def rootless(self) -> bool:
        return self.has("rootless") or bool(self.info.get("Rootless"))

    def has(self, security_option: str) -> bool:
        """Whether the daemon reports an option such as "rootless", "selinux" or "userns"."""
        return any(
            f"name={security_option}" in entry.split(",")
            for entry in self.info.get("SecurityOptions") or ()
        )
