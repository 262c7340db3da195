"""What the sandbox asks of a container engine."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ..channel.wire import Wire
from ..config.schema import Limits
from ..errors import StartError

LABEL = "acp-sandbox"
HOSTNAME = "sandbox"
NOBODY = (
    65534,
    65534,
)  # the container's user where no file of the host is mounted, because images have a name for it


class Sharing(enum.Enum):
    """How the engine sees a folder of ours. Only a SHARED one may be mounted."""

    SHARED = "the path names the same files, and changes show at once"
    STALE = "the path names the same files, through a cache that hides changes"
    UNSEEN = "the engine is behind a local socket, and the path does not name the same files"
    REMOTE = "the engine is on another machine"


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    read_only: bool


@dataclass(frozen=True)
class Scratch:
    """An empty folder in memory, executable and owned by the container's user."""

    target: str
    size: int
    read_only: bool = False


@dataclass(frozen=True)
class Volume:
    """An empty folder on the engine's own disk, writable by the container's user and removed with the container."""

    target: str


@dataclass(frozen=True)
class ContainerSpec:
    """All that varies. The hardening does not, and is each engine's duty."""

    run_id: str
    image: str
    command: Sequence[str]
    owner: tuple[int, int]  # the host's uid and gid that files written through a mount must have
    home: str
    limits: Limits
    required_limits: frozenset[str] = (
        frozenset()
    )  # those that the user set: an engine that drops one must fail
    mounts: Sequence[Mount | Scratch | Volume] = ()
    labels: Mapping[str, str] = field(default_factory=dict)


def refuse_mounts(spec: ContainerSpec) -> None:
    """For an engine that does not share our files, where a path of the same name would be someone else's."""
    for mount in spec.mounts:
        if isinstance(mount, Mount):
            message = f"The engine cannot see {mount.source} on this machine."
            raise StartError(
                "mount_refused", message, "Use an engine that runs here, or --mode review."
            )


@dataclass(frozen=True)
class Listing:
    name: str
    state: str
    labels: Mapping[str, str]


class Container(Wire, Protocol):
    """A running container whose wire is the stdio of `ContainerSpec.command`."""

    image_id: str
    warnings: Sequence[str]

    async def remove(self) -> None:
        """End it by force and wait, for a bounded time, until it is gone. Never raises."""


class Engine(Protocol):
    async def sockets(self) -> Sequence[Path]:
        """Host files that give control of the engine, which no workspace may hold."""

    async def sharing(self, image: str, folder: Path | None = None) -> Sharing:
        """How the engine sees our state folder and, if one is given, the user's `folder`.

        Unless one answer was SHARED, `start` takes no `Mount`.
        """

    async def start(self, spec: ContainerSpec) -> Container:
        """Raises StartError and leaves nothing behind, also when cancelled."""

    async def containers(self) -> list[Listing]: ...

    async def sweep(self) -> list[str]:
        """Remove our containers whose owner is gone, and name them."""

    async def close(self) -> None: ...
