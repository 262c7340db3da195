"""Every call that a sandbox makes through the SDK. `helper.py` may run them in another process."""

import contextlib
import os
import tarfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from docker.errors import APIError, DockerException, NotFound

from ..base import Mount, Scratch, Sharing, Volume
from ..blocking import REMOVAL_SECONDS
from ..owner import OWNER_LABEL
from .address import usual_sockets
from .connection import Connection, connect
from .daemon import Daemon
from .discovery import find_address
from .errors import translate_refusals
from .sharing import has_our_mounts, probe
from .volumes import archive_of, chown_volumes, remove_kept_volumes

Json = dict[str, Any]


class DaemonCalls:
    """Each method blocks, takes and gives plain data, and raises StartError.

    `connect` must have returned before any but `sockets` is called.
    """

    _daemon: Connection

    def __init__(self, kind: str, runtime: str | None) -> None:
        self._kind, self._runtime = kind, runtime
        self._created: set[str] = set()  # and not yet removed

    def sockets(self) -> list[Path]:
        address = find_address(self._kind)
        # The client's TLS key gives the same control as a socket does.
        key = Path(address.tls.cert[1]).absolute() if address.tls and address.tls.cert else None
        return [*filter(None, (address.socket, key)), *filter(os.path.exists, usual_sockets())]

    def connect(self) -> Daemon:
        daemon = self._daemon = connect(self._kind)
        return Daemon(daemon.address, daemon.api_version, daemon.podman, daemon.info)

    def sharing(self, image: str, folders: Sequence[Path]) -> tuple[Sharing, bool]:
        """How the engine sees the folders, and whether it has the first without a share."""
        with self._translating(image):
            sharing = probe(self._daemon, image, folders)
            return sharing, sharing is Sharing.SHARED and has_our_mounts(self._daemon, folders[:1])

    def create(
        self,
        name: str,
        request: Json,
        mounts: Sequence[Mount | Scratch | Volume],
        user: tuple[int, int],
    ) -> None:
        self._created.add(name)
        with self._translating(request["Image"]):
            self._daemon.create(request, name)
            chown_volumes(self._daemon, name, mounts, user)

    def inspect(self, name: str) -> Json:
        with self._daemon.translate_errors():
            return dict(self._daemon.client.api.inspect_container(name))

    def start(self, name: str, image: str, resolver: bytes) -> None:
        """`resolver` is the content of /etc/resolv.conf, if that has to be written first."""
        api = self._daemon.client.api
        with self._translating(image):
            if resolver:
                api.put_archive(name, "/etc", archive_of(tarfile.TarInfo("resolv.conf"), resolver))
            api.start(name)

    def remove(self, name: str) -> bool:
        """Returns whether the container is gone, and raises nothing.

        The daemon reports a conflict for as long as it is removing the container itself.
        """
        deadline, pause = time.monotonic() + REMOVAL_SECONDS, 0.005
        while time.monotonic() < deadline:
            try:
                with contextlib.suppress(NotFound):
                    self._daemon.client.api.remove_container(name, v=True, force=True)
                self._created.discard(name)
                return True
            except APIError:
                time.sleep(pause)
                pause = min(pause * 1.5, 0.25)
            except (OSError, DockerException):
                break
        return False

    def remove_all_created(self) -> None:
        """For an owner that has gone. One that was never started would not end by itself."""
        for name in list(self._created):
            self.remove(name)

    def rows(self) -> list[Json]:
        """Select by the owner label: a user's container from our image inherits the plain one."""
        with self._daemon.translate_errors():
            rows = self._daemon.client.api.containers(all=True, filters={"label": OWNER_LABEL})
            # A container that Docker removes while the daemon starts up can stay in its list,
            # without a name, until the daemon's next start.
            return [row for row in rows if row.get("Names") or self._exists(row["Id"])]

    def remove_volumes(self, everything: bool) -> list[str]:
        with self._daemon.translate_errors():
            return remove_kept_volumes(self._daemon, everything=everything)

    def close(self) -> None:
        self._daemon.client.close()

    def _exists(self, container: str) -> bool:
        try:
            self._daemon.client.api.inspect_container(container)
        except NotFound:
            return False
        return True

    @contextlib.contextmanager
    def _translating(self, image: str) -> Iterator[None]:
        with self._daemon.translate_errors(), translate_refusals(image, self._runtime):
            yield
