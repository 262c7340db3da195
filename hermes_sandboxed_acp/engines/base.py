"""The interface of a container engine, and the description of a container that it takes."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ..channel.wire import Wire
from ..errors import StartError

if TYPE_CHECKING:
    from ..config.schema import Limits

LABEL = "acp-sandbox"
KEPT_VOLUME_PREFIX = f"{LABEL}-copy-"
KEPT_VOLUME_DAYS = 7
HOSTNAME = "sandbox"
# The user where no host file is mounted. Every image has a name for this uid.
NOBODY = (65534, 65534)


class Sharing(enum.Enum):
    """How the engine sees a folder of ours. Only a SHARED one may be mounted."""

    SHARED = "the path names the same files, and changes show at once"
    STALE = "the path names the same files, through a cache that hides changes"
    UNSEEN = "the engine is behind a local socket, and the path does not name the same files"
    REMOTE = "the engine is on another machine"


@dataclass(frozen=True)
class Mount:
    """A file or folder of the host, bound at `target` in the container."""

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
    """A folder on the engine's disk, owned by the container's user.

    Without a name it is empty, and is removed with the container. With one it is kept, and an
    engine removes it some days after making it. Ask `Engine.keeps_volumes` first.
    """

    target: str
    name: str = ""


@dataclass(frozen=True)
class ContainerSpec:
    """All that varies between containers. The hardening does not vary, and each engine adds it."""

    run_id: str
    image: str
    command: Sequence[str]
    # Files that are written through a mount must belong to this uid and gid on the host.
    owner: tuple[int, int]
    home: str
    limits: "Limits"
    # The user set these limits, so an engine that cannot enforce one must fail, not warn.
    required_limits: frozenset[str] = frozenset()
    mounts: Sequence[Mount | Scratch | Volume] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    # The caller gives up after this many seconds. An engine that waits in a queue stops earlier.
    start_timeout: float = 90.0

    @property
    def shared_memory(self) -> int:
        """The size of /dev/shm. It counts as memory, and when full must leave processes some."""
        return self.limits.memory // 2


def refuse_mounts(spec: ContainerSpec) -> None:
    """For an engine that does not share our files, where the same path is someone else's."""
    for mount in spec.mounts:
        if isinstance(mount, Mount):
            message = f"The engine cannot see {mount.source} on this machine."
            raise StartError(
                "mount_refused", message, "Use an engine that runs here, or --mode review."
            )


@dataclass(frozen=True)
class Listing:
    """One of our containers, whoever started it, as `ps` and `prune` see it."""

    name: str
    state: str
    labels: Mapping[str, str]


class Container(Wire, Protocol):
    """A running container whose wire is the stdio of `ContainerSpec.command`."""

    image_id: str
    warnings: Sequence[str]  # These are for the user, such as a default limit that was dropped.

    async def remove(self, *, is_idle: bool = False) -> None:
        """End it by force and wait, for a bounded time, until it is gone. Never raises.

        `is_idle` says that only the supervisor runs in it. An engine that is then certain to remove
        it, even if we exit at once, need not wait.
        """


class Engine(Protocol):
    @property
    def shares_state(self) -> bool:
        """Whether `sharing` has found that folders of our state can be mounted."""

    @property
    def has_our_mounts(self) -> bool:
        """Whether, besides, such a mount is the folder itself, and not a share of it."""

    def connect_early(self) -> None:
        """Begin to connect, if that can go on while the caller does other work. Never raises."""

    async def sockets(self) -> Sequence[Path]:
        """Host files that give control of the engine, which no workspace may hold."""

    async def sharing(self, image: str, folder: Path | None = None) -> Sharing:
        """How the engine sees our state folder and, if one is given, the user's `folder`.

        Unless one answer was SHARED, `start` takes no `Mount`.
        """

    async def keeps_volumes(self, *, with_mounts: bool) -> bool:
        """Whether `start` takes a named `Volume`. `with_mounts` says that others lie inside it."""

    async def start(self, spec: ContainerSpec, on_waiting: Callable[[], None] = ...) -> Container:
        """Raises StartError and leaves nothing behind, also when cancelled.

        `on_waiting` is called as the longest wait begins, when other work would delay nothing.
        """

    async def containers(self) -> list[Listing]:
        """All of ours on this engine, running or not."""

    async def sweep(self) -> list[str]:
        """Remove our containers whose owner is gone, and name them."""

    async def sweep_volumes(self, *, everything: bool = False) -> list[str]:
        """Remove the kept volumes that are old, or all that no container has, and name them."""

    async def close(self) -> None:
        """Drop the connection. Containers are removed through their own `remove`."""
