"""Gives a container's new volumes to its user.

Docker leaves a new volume to root, and the container has no capability with which to change that.
"""

import io
import tarfile
from collections.abc import Sequence

from .daemon import Daemon
from .unstarted import unstarted_container


def chown_volumes(
    daemon: Daemon, container: str, targets: Sequence[str], user: tuple[int, int]
) -> None:
    """Call it before the container starts.

    Unpacking an archive can set the owner of a mount point, but only from the folder above it,
    which in a sandbox is read-only. So it is unpacked in a second container with the same volumes.
    """
    api = daemon.client.api
    inspected = api.inspect_container(container)
    volumes = [mount["Name"] for mount in inspected["Mounts"] if mount["Destination"] in targets]
    mounts = [
        {
            "Type": "volume",
            "Source": volume,
            "Target": f"/{volume}",
            "VolumeOptions": {"NoCopy": True},
        }
        for volume in volumes
    ]
    # Each archive costs the daemon a process, so there is one for all the volumes.
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as writer:
        for volume in volumes:
            folder = tarfile.TarInfo(volume)
            folder.type, folder.mode = tarfile.DIRTYPE, 0o755
            folder.uid, folder.gid = user
            writer.addfile(folder)
    with unstarted_container(daemon, inspected["Image"], mounts) as second:
        api.put_archive(second, "/", archive.getvalue())


def archive_of(entry: tarfile.TarInfo, content: bytes = b"") -> bytes:
    """A tar archive of one file or folder."""
    entry.size = len(content)
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as writer:
        writer.addfile(entry, io.BytesIO(content))
    return archive.getvalue()
