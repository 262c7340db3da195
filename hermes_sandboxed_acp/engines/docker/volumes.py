"""Makes a container's new volumes its user's. Docker leaves them to root, and the container has no capability."""

import io
import tarfile
from collections.abc import Sequence

from .daemon import Daemon
from .unstarted import unstarted_container


def hand_over(
    daemon: Daemon, container: str, targets: Sequence[str], user: tuple[int, int]
) -> None:
    """Before the container starts.

    An archive can set the owner of a mount point only from the folder above it, which in a sandbox is read-only. So
    it is unpacked in a second container that has the same volumes.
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
    with unstarted_container(daemon, inspected["Image"], mounts) as second:
        for volume in volumes:
            folder = tarfile.TarInfo(volume)
            folder.type, folder.mode = tarfile.DIRTYPE, 0o755
            folder.uid, folder.gid = user
            api.put_archive(second, "/", archive_of(folder))


def archive_of(entry: tarfile.TarInfo, content: bytes = b"") -> bytes:
    entry.size = len(content)
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as writer:
        writer.addfile(entry, io.BytesIO(content))
    return archive.getvalue()
