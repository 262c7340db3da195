"""Creates, starts, lists and removes containers on Docker or Podman.

A start goes: create, attach, check what was created, start. Attaching comes before the start so
that no output is missed, and the check does so that a weakened container never runs.
"""

import asyncio
import concurrent.futures
import contextlib
import os
import tarfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from docker.errors import APIError, DockerException, NotFound

from ...state import state_folder
from ..base import Container, ContainerSpec, Listing, Sharing, refuse_mounts
from ..blocking import CALL_SECONDS, REMOVAL_SECONDS, bounded, in_background, outcome
from ..owner import OWNER_LABEL, is_leftover, new_name
from .address import find_address, usual_sockets
from .attach import Attachment, attach
from .daemon import Daemon, connect
from .errors import translate_refusals, unreachable
from .request import RESOLVER, check_created, container_user, creation_request
from .sharing import has_our_mounts, probe
from .volumes import archive_of, chown_volumes, remove_kept_volumes


class DockerContainer(Attachment):
    """Implements `Container`. It exists before the creation does, so that it can undo it."""

    def __init__(self, daemon: Daemon, name: str) -> None:
        super().__init__()
        self.name = name
        self.image_id = ""
        self.warnings: Sequence[str] = ()
        self.creation: concurrent.futures.Future[Any] | None = None
        self._daemon = daemon
        self._removal: concurrent.futures.Future[bool] | None = None

    async def remove(self) -> None:
        self.hang_up()
        self._removal = self._removal or in_background(self._remove_once_created)
        with contextlib.suppress(TimeoutError):
            await outcome(self._removal, REMOVAL_SECONDS)

    def _remove_once_created(self) -> bool:
        """A cancelled start may still be creating it, and removing it too early would miss it."""
        if self.creation:
            concurrent.futures.wait([self.creation])
        return _remove(self._daemon, self.name)


class DockerEngine:
    """Implements `Engine`. `kind` is "docker" or "podman", and only says where to look for it."""

    def __init__(self, kind: str, runtime: str | None) -> None:
        self._kind, self._runtime = kind, runtime
        self._connection: concurrent.futures.Future[Daemon] | None = None
        self._sharing: dict[Path | None, Sharing] = {}
        self.has_our_mounts = False

    @property
    def shares_state(self) -> bool:
        return Sharing.SHARED in self._sharing.values()

    async def sockets(self) -> Sequence[Path]:
        address = find_address(self._kind)
        # The client's TLS key gives the same control as a socket does.
        key = Path(address.tls.cert[1]).absolute() if address.tls and address.tls.cert else None
        return [*filter(None, (address.socket, key)), *filter(os.path.exists, usual_sockets())]

    async def sharing(self, image: str, folder: Path | None = None) -> Sharing:
        if folder not in self._sharing:
            daemon = await self._daemon()
            # Masks and the container's /etc/passwd are mounted from our state.
            folders = [state_folder("etc"), *([folder] if folder else [])]
            with daemon.translate_errors(), translate_refusals(image, self._runtime):
                self._sharing[folder] = await bounded(lambda: probe(daemon, image, folders))
                if self._sharing[folder] is Sharing.SHARED and not self.has_our_mounts:
                    self.has_our_mounts = await bounded(lambda: has_our_mounts(daemon, folders[:1]))
        return self._sharing[folder]

    async def keeps_volumes(self, *, with_mounts: bool) -> bool:
        """On Podman we have no way to clear a mount point before the engine follows it."""
        return not (with_mounts and (await self._daemon()).podman)

    async def start(self, spec: ContainerSpec) -> Container:
        daemon = await self._daemon()
        if not self._sharing:
            await self.sharing(spec.image)
        shared = self.shares_state
        if not shared:
            refuse_mounts(spec)
        api, name = daemon.client.api, new_name(spec.run_id)
        request = creation_request(spec, daemon, self._runtime, shared)
        container = DockerContainer(daemon, name)
        try:
            with daemon.translate_errors(), translate_refusals(spec.image, self._runtime):
                container.creation = in_background(
                    lambda: _create(daemon, name, request, spec, shared)
                )
                await outcome(container.creation)
                # The inspection overlaps the attaching, which saves a round trip.
                inspection = in_background(lambda: api.inspect_container(name))
                async with asyncio.timeout(CALL_SECONDS):
                    await attach(container, daemon.address, api.api_version, name)
                inspected = await outcome(inspection)
                container.image_id = inspected["Image"]
                container.warnings = check_created(inspected, spec, daemon, self._runtime)
                await bounded(lambda: _start(daemon, name, shared))
        except BaseException:
            await container.remove()
            raise
        return container

    async def containers(self) -> list[Listing]:
        return [Listing(_name(row), row["State"], row["Labels"]) for row in await self._rows()]

    async def sweep(self) -> list[str]:
        daemon = await self._daemon()
        names = [
            _name(row)
            for row in await self._rows()
            if is_leftover(
                row["Labels"],
                running=row["State"] in ("running", "paused"),
                age=time.time() - row["Created"],
            )
        ]
        with daemon.translate_errors():
            return await bounded(lambda: [name for name in names if _remove(daemon, name)])

    async def sweep_volumes(self, *, everything: bool = False) -> list[str]:
        daemon = await self._daemon()
        with daemon.translate_errors():
            return await bounded(lambda: remove_kept_volumes(daemon, everything=everything))

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection and connection.done() and not connection.exception():
            connection.result().client.close()

    async def _rows(self) -> list[dict[str, Any]]:
        daemon = await self._daemon()
        with daemon.translate_errors():
            return await bounded(lambda: _list(daemon))

    async def _daemon(self) -> Daemon:
        """Concurrent callers share one attempt to connect, and a failed one is made again."""
        if not self._connection or (self._connection.done() and self._connection.exception()):
            self._connection = in_background(lambda: connect(self._kind))
        try:
            return await outcome(self._connection)
        except TimeoutError as error:
            raise unreachable(self._kind, find_address(self._kind), error) from None


def _list(daemon: Daemon) -> list[dict[str, Any]]:
    """Select by the owner label: a user's container from our image inherits the plain one."""
    rows = daemon.client.api.containers(all=True, filters={"label": OWNER_LABEL})
    # A container that Docker removes while the daemon starts up can stay in its list, without a
    # name, until the daemon's next start.
    return [row for row in rows if row.get("Names") or _exists(daemon, row["Id"])]


def _exists(daemon: Daemon, container: str) -> bool:
    try:
        daemon.client.api.inspect_container(container)
    except NotFound:
        return False
    return True


def _name(row: dict[str, Any]) -> str:
    return str((row.get("Names") or [row["Id"]])[0]).removeprefix("/")


def _create(
    daemon: Daemon, name: str, request: dict[str, Any], spec: ContainerSpec, shares_files: bool
) -> None:
    daemon.create(request, name)
    chown_volumes(daemon, name, spec, container_user(spec, daemon, shares_files))


def _start(daemon: Daemon, name: str, shares_files: bool) -> None:
    api = daemon.client.api
    # Podman takes no DNS settings without a network, and here we cannot mount the file either.
    if daemon.podman and not shares_files:
        api.put_archive(
            name, "/etc", archive_of(tarfile.TarInfo("resolv.conf"), f"{RESOLVER}\n".encode())
        )
    api.start(name)


def _remove(daemon: Daemon, name: str) -> bool:
    """Returns whether the container is gone.

    The daemon reports a conflict for as long as it is removing the container itself, so we retry.
    """
    deadline = time.monotonic() + REMOVAL_SECONDS
    pause = 0.005
    while time.monotonic() < deadline:
        try:
            daemon.client.api.remove_container(name, v=True, force=True)
            return True
        except NotFound:
            return True
        except APIError:
            time.sleep(pause)
            pause = min(pause * 1.5, 0.25)
        except (OSError, DockerException):
            break
    return False
