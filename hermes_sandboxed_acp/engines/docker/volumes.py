"""Gives a container's volumes to its user, and removes those that were kept for too long.

Docker leaves a new volume to root, and the container has no capability with which to change that.
"""

import contextlib
import io
import posixpath
import tarfile
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from docker.errors import APIError

from ...policy.files.paths import ancestors, within
from ..base import KEPT_VOLUME_DAYS, KEPT_VOLUME_PREFIX, Mount, Scratch, Volume
from .connection import Connection
from .unstarted import unstarted_container

Mounts = Sequence[Mount | Scratch | Volume]


def chown_volumes(
    daemon: Connection, container: str, mounts: Mounts, user: tuple[int, int]
) -> None:
    """Call it before the container starts.

    Unpacking an archive can set the owner of a mount point, but only from the folder above it,
    which in a sandbox is read-only. So it is unpacked in a second container with the same volumes.
    """
    api, inner = daemon.client.api, _folders_in_volumes(mounts)
    if daemon.podman:
        # Podman gives a new volume to the container's user by itself, and so it does an archive.
        for target, folders in inner.items():
            if folders:
                api.put_archive(container, target, _archive_of_folders(folders, user))
        return
    if not inner:
        return
    inspected = api.inspect_container(container)
    volumes = {
        m["Name"]: m["Destination"] for m in inspected["Mounts"] if m["Destination"] in inner
    }
    of_second = [
        {
            "Type": "volume",
            "Source": volume,
            "Target": f"/{volume}",
            "VolumeOptions": {"NoCopy": True},
        }
        for volume in volumes
    ]
    # Each archive costs the daemon a process, so there is one for all the volumes.
    folders = [f"{name}/{path}" for name, target in volumes.items() for path in inner[target]]
    with unstarted_container(daemon, inspected["Image"], of_second) as second:
        api.put_archive(second, "/", _archive_of_folders([*volumes, *folders], user))


def remove_kept_volumes(daemon: Connection, *, everything: bool) -> list[str]:
    """A volume's last use is not recorded, so its age counts. The engine spares one in use."""
    oldest, removed = datetime.now(UTC) - timedelta(days=KEPT_VOLUME_DAYS), []
    for volume in daemon.client.api.volumes({"name": KEPT_VOLUME_PREFIX})["Volumes"] or ():
        with contextlib.suppress(APIError, KeyError, ValueError):
            is_due = everything or datetime.fromisoformat(volume["CreatedAt"]) < oldest
            if is_due and volume["Name"].startswith(KEPT_VOLUME_PREFIX):
                daemon.client.api.remove_volume(volume["Name"])
                removed.append(volume["Name"])
    return removed


def _folders_in_volumes(mounts: Mounts) -> dict[str, list[str]]:
    """For each volume, the folders in it that lead to other mounts, outermost first.

    The engine would make them as root, and the container's user could not write there. In a kept
    volume it would follow an earlier agent's symlink, at the mount point too. Unpacking a folder
    replaces such a link.
    """
    kept = {mount.target for mount in mounts if isinstance(mount, Volume) and mount.name}
    targets = {mount.target for mount in mounts}
    inner: dict[str, set[str]] = {m.target: set() for m in mounts if isinstance(m, Volume)}
    for target in targets:
        parent = posixpath.dirname(target)
        above = within(parent, targets)
        if above in inner and above != parent:
            inner[above].update(ancestors(posixpath.relpath(target, above)))
        if above in kept:
            inner[above].add(posixpath.relpath(target, above))
    return {volume: sorted(folders) for volume, folders in inner.items()}


def _archive_of_folders(paths: Sequence[str], user: tuple[int, int]) -> bytes:
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as writer:
        for path in paths:
            folder = tarfile.TarInfo(path)
            folder.type, folder.mode = tarfile.DIRTYPE, 0o755
            folder.uid, folder.gid = user
            writer.addfile(folder)
    return archive.getvalue()


def archive_of(entry: tarfile.TarInfo, content: bytes = b"") -> bytes:
    """A tar archive of one file or folder."""
    entry.size = len(content)
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as writer:
        writer.addfile(entry, io.BytesIO(content))
    return archive.getvalue()
