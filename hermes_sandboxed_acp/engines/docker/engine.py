"""The life of a container on Docker or Podman."""

import asyncio
import concurrent.futures
import contextlib
import os
import re
import tarfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from docker.errors import APIError, DockerException, NotFound

from ...errors import StartError
from ...state import state_folder
from ..base import Container, ContainerSpec, Listing, Sharing, Volume, refuse_mounts
from ..blocking import CALL_SECONDS, REMOVAL_SECONDS, bounded, in_background, outcome
from ..owner import OWNER_LABEL, is_leftover, new_name
from .address import find_address, usual_sockets
from .attach import Attachment, attach
from .daemon import Daemon, connect, explained, unreachable
from .request import RESOLVER, check_created, container_user, creation_request
from .sharing import probe
from .volumes import archive_of, hand_over


class DockerContainer(Attachment):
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
        if self.creation:
            concurrent.futures.wait([self.creation])
        return _remove(self._daemon, self.name)


class DockerEngine:
    def __init__(self, kind: str, runtime: str | None) -> None:
        self._kind, self._runtime = kind, runtime
        self._contact: concurrent.futures.Future[Daemon] | None = None
        self._sharing: dict[Path | None, Sharing] = {}

    async def sockets(self) -> Sequence[Path]:
        address = find_address(self._kind)
        key = Path(address.tls.cert[1]).absolute() if address.tls and address.tls.cert else None
        return [*filter(None, (address.socket, key)), *filter(os.path.exists, usual_sockets())]

    async def sharing(self, image: str, folder: Path | None = None) -> Sharing:
        if folder not in self._sharing:
            daemon = await self._daemon()
            # Masks and the container's /etc/passwd are mounted from our state.
            folders = [state_folder("etc"), *([folder] if folder else [])]
            with explained(daemon), _refusals_explained(image, self._runtime):
                self._sharing[folder] = await bounded(lambda: probe(daemon, image, folders))
        return self._sharing[folder]

    async def start(self, spec: ContainerSpec) -> Container:
        daemon = await self._daemon()
        if not self._sharing:
            await self.sharing(spec.image)
        shared = Sharing.SHARED in self._sharing.values()
        if not shared:
            refuse_mounts(spec)
        api, request = daemon.client.api, creation_request(spec, daemon, self._runtime, shared)
        container = DockerContainer(daemon, name := new_name(spec.run_id))
        try:
            with explained(daemon), _refusals_explained(spec.image, self._runtime):
                container.creation = in_background(
                    lambda: _create(daemon, name, request, spec, shared)
                )
                await outcome(container.creation)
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
        with explained(daemon):
            return await bounded(lambda: [name for name in names if _remove(daemon, name)])

    async def close(self) -> None:
        contact, self._contact = self._contact, None
        if contact and contact.done() and not contact.exception():
            contact.result().client.close()

    async def _rows(self) -> list[dict[str, Any]]:
        daemon = await self._daemon()
        with explained(daemon):
            return await bounded(lambda: _list(daemon))

    async def _daemon(self) -> Daemon:
        if not self._contact or (self._contact.done() and self._contact.exception()):
            self._contact = in_background(lambda: connect(self._kind))
        try:
            return await outcome(self._contact)
        except TimeoutError as error:
            raise unreachable(self._kind, find_address(self._kind), error) from None


def _list(daemon: Daemon) -> list[dict[str, Any]]:
    """By the owner's label: a container that the user made from one of our images inherits the plain one."""
    rows = daemon.client.api.containers(all=True, filters={"label": OWNER_LABEL})
    # A container that Docker removes while it starts up can stay in its list, nameless, until its next start.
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
    if not daemon.podman and (
        targets := [mount.target for mount in spec.mounts if isinstance(mount, Volume)]
    ):
        hand_over(daemon, name, targets, container_user(spec, daemon, shares_files))


def _start(daemon: Daemon, name: str, shares_files: bool) -> None:
    api = daemon.client.api
    if daemon.podman and not shares_files:
        api.put_archive(
            name, "/etc", archive_of(tarfile.TarInfo("resolv.conf"), f"{RESOLVER}\n".encode())
        )
    api.start(name)


def _remove(daemon: Daemon, name: str) -> bool:
    """Whether it is gone. The engine reports a conflict for as long as it is removing the container itself."""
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


@contextlib.contextmanager
def _refusals_explained(image: str, runtime: str | None) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        said = str(error.explanation)
        if re.search("no such image|image not known", said, re.IGNORECASE):
            remedy = f"Build it with `acp-sandbox build AGENT`, or pull it: `docker pull {image}`."
            raise StartError(
                "image_missing", f"The image {image} is not on this engine.", remedy
            ) from None
        if re.search(
            r"python3\W.*(not found|no such file)|(executable|failed to load).*python3", said
        ):
            remedy = "Add python3 (3.9 or later) to the image, on its PATH."
            raise StartError(
                "python_missing", f"The image {image} has no python3.", remedy
            ) from None
        if runtime and re.search("unknown.* runtime", said, re.IGNORECASE):
            remedy = "Install it and list it under `runtimes` in the engine's daemon.json, or unset `runtime`."
            raise StartError(
                "runtime_missing", f"The engine has no runtime named {runtime}.", remedy
            ) from None
        if re.search("mounts denied|bind source path does not exist", said, re.IGNORECASE):
            remedy = "Share the folder with the engine's virtual machine, or use --mode review."
            raise StartError(
                "mount_refused", f"The engine cannot mount a folder: {said}", remedy
            ) from None
        raise
