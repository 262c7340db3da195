"""A container that exists for a moment, for what the engine does with its mounts, and never runs."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from ..base import LABEL
from ..owner import OWNER_LABEL, new_name, this_process
from .daemon import Daemon


@contextlib.contextmanager
def unstarted_container(
    daemon: Daemon, image: str, mounts: Sequence[dict[str, Any]]
) -> Iterator[str]:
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
