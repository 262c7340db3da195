"""Creates, starts, lists and removes containers on Docker or Podman.

A start goes: create, attach, check what was created, start. Attaching comes before the start so
that no output is missed, and the check does so that a weakened container never runs.

This module does not import the SDK. All that needs it is in `calls.py`.
"""

import asyncio
import concurrent.futures
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import SandboxError
from ...state import state_folder
from ..base import Container, ContainerSpec, Listing, Sharing, refuse_mounts
from ..blocking import CALL_SECONDS, REMOVAL_SECONDS, bounded, in_background, outcome
from ..owner import is_leftover, new_name
from .attach import Attachment, attach
from .daemon import Daemon
from .helper import daemon_calls
from .request import RESOLVER, check_created, container_user, creation_request

if TYPE_CHECKING:
    from .calls import DaemonCalls


class DockerContainer(Attachment):
    """Implements `Container`. It exists before the creation does, so that it can undo it."""

    def __init__(self, calls: "DaemonCalls", name: str) -> None:
        super().__init__()
        self.name = name
        self.image_id = ""
        self.warnings: Sequence[str] = ()
        self.creation: concurrent.futures.Future[None] | None = None
        self._calls = calls
        self._removal: concurrent.futures.Future[bool] | None = None

    async def remove(self, *, is_idle: bool = False) -> None:
        self.hang_up()
        self._removal = self._removal or in_background(self._remove_once_created)
        # The end of its input ends an idle container, and the engine then removes it by itself.
        if not is_idle:
            with contextlib.suppress(OSError):
                await outcome(self._removal, REMOVAL_SECONDS)

    def _remove_once_created(self) -> bool:
        """A cancelled start may still be creating it, and removing it too early would miss it."""
        if self.creation:
            concurrent.futures.wait([self.creation])
        return self._calls.remove(self.name)


class DockerEngine:
    """Implements `Engine`. `kind` is "docker" or "podman", and only says where to look for it."""

    def __init__(self, kind: str, runtime: str | None) -> None:
        self._kind, self._runtime = kind, runtime
        self._calls = daemon_calls(kind, runtime)
        self._connection: concurrent.futures.Future[Daemon] | None = None
        self._sharing: dict[Path | None, Sharing] = {}
        self.has_our_mounts = False

    @property
    def shares_state(self) -> bool:
        return Sharing.SHARED in self._sharing.values()

    def connect_early(self) -> None:
        """Concurrent callers share one attempt to connect, and a failed one is made again."""
        if not self._connection or (self._connection.done() and self._connection.exception()):
            self._connection = in_background(self._calls.connect)

    async def sockets(self) -> Sequence[Path]:
        return await bounded(self._calls.sockets)

    async def sharing(self, image: str, folder: Path | None = None) -> Sharing:
        if folder not in self._sharing:
            daemon = await self._daemon()
            # Masks and the container's /etc/passwd are mounted from our state.
            folders = [state_folder("etc"), *([folder] if folder else [])]
            with self._explaining(daemon):
                sharing, is_direct = await bounded(lambda: self._calls.sharing(image, folders))
            self._sharing[folder] = sharing
            self.has_our_mounts |= is_direct
        return self._sharing[folder]

    async def keeps_volumes(self, *, with_mounts: bool) -> bool:
        """On Podman we have no way to clear a mount point before the engine follows it."""
        return not (with_mounts and (await self._daemon()).podman)

    async def start(
        self, spec: ContainerSpec, on_waiting: Callable[[], None] = lambda: None
    ) -> Container:
        daemon, calls = await self._daemon(), self._calls
        if not self._sharing:
            await self.sharing(spec.image)
        shared = self.shares_state
        if not shared:
            refuse_mounts(spec)
        name, user = new_name(spec.run_id), container_user(spec, daemon, shared)
        request = creation_request(spec, daemon, self._runtime, shared)
        # Podman takes no DNS settings without a network, and here we cannot mount the file either.
        resolver = f"{RESOLVER}\n".encode() if daemon.podman and not shared else b""
        container = DockerContainer(calls, name)
        try:
            with self._explaining(daemon, spec.image):
                creation = in_background(lambda: calls.create(name, request, spec.mounts, user))
                container.creation = creation
                await outcome(creation)
                # The inspection overlaps the attaching, which saves a round trip.
                inspection = in_background(lambda: calls.inspect(name))
                async with asyncio.timeout(CALL_SECONDS):
                    await attach(container, daemon.address, daemon.api_version, name)
                inspected = await outcome(inspection)
                container.image_id = inspected["Image"]
                container.warnings = check_created(inspected, spec, daemon, self._runtime)
                starting = in_background(lambda: calls.start(name, spec.image, resolver))
                on_waiting()
                await outcome(starting)
        except BaseException:
            await container.remove()
            raise
        return container

    async def containers(self) -> list[Listing]:
        return [Listing(_name(row), row["State"], row["Labels"]) for row in await self._rows()]

    async def sweep(self) -> list[str]:
        names = [
            _name(row)
            for row in await self._rows()
            if is_leftover(
                row["Labels"],
                running=row["State"] in ("running", "paused"),
                age=time.time() - row["Created"],
            )
        ]
        with self._explaining(await self._daemon()):
            return await bounded(lambda: list(filter(self._calls.remove, names)))

    async def sweep_volumes(self, *, everything: bool = False) -> list[str]:
        with self._explaining(await self._daemon()):
            return await bounded(lambda: self._calls.remove_volumes(everything))

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection and connection.done() and not connection.exception():
            with contextlib.suppress(OSError):
                await bounded(self._calls.close)

    async def _rows(self) -> list[dict[str, Any]]:
        with self._explaining(await self._daemon()):
            return await bounded(self._calls.rows)

    async def _daemon(self) -> Daemon:
        self.connect_early()
        assert self._connection
        try:
            return await outcome(self._connection)
        except OSError as error:
            from .discovery import find_address
            from .errors import unreachable

            raise unreachable(self._kind, find_address(self._kind), error) from None

    @contextlib.contextmanager
    def _explaining(self, daemon: Daemon, image: str = "") -> Iterator[None]:
        """For what fails on our side of `calls.py`: a time-out, or the attaching."""
        try:
            yield
        except SandboxError:
            raise
        except Exception:
            from .errors import translate_errors, translate_refusals

            refusals = translate_refusals(image, self._runtime)
            with translate_errors(daemon.name, daemon.address), refusals:
                raise


def _name(row: dict[str, Any]) -> str:
    return str((row.get("Names") or [row["Id"]])[0]).removeprefix("/")
