"""A container that never runs, through which the daemon reads or writes the files of a mount."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from ..base import LABEL
from ..owner import OWNER_LABEL, new_name, this_process
from .connection import Connection


@contextlib.contextmanager
def unstarted_container(
    daemon: Connection, image: str, mounts: Sequence[dict[str, Any]]
) -> Iterator[str]:
    """Yields its name. It has our owner label, so a sweep removes it if we are killed."""
    request = {
        "Image": image,
        "Entrypoint": ["true"],
        "Labels": {LABEL: "probe", OWNER_LABEL: this_process()},
        "HostConfig": {"NetworkMode": "none", "Mounts": mounts},
    }
    daemon.create(request, name := new_name("probe"))
    try:
        yield name
    finally:
        daemon.client.api.remove_container(name, v=True, force=True)
