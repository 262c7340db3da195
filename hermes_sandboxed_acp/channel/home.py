"""Copies files into and out of the container's HOME, over the channel.

Logins and saved sessions travel this way, so that no host folder is mounted for them. The other
half is `guest/home_files.py`.
"""

import base64
from collections.abc import Mapping, Sequence

from ..errors import AgentError
from .guest_code import guest_source
from .host import Channel

MAX_FILES = 10_000
_MAX_NAME, _MAX_DEPTH = 1024, 32


def is_below(name: str, paths: Sequence[str]) -> bool:
    """Whether `name` is one of `paths` or lies in one, and is safe to join to a host folder.

    With the path `.agent`, `.agent/auth.json` is below it, and `.agent/../.ssh/config` is not.
    """
    plain = (
        len(name) <= _MAX_NAME
        and name.count("/") <= _MAX_DEPTH
        and "\0" not in name
        and not {"", ".", ".."} & set(name.split("/"))
    )
    return plain and any(name == path or name.startswith(f"{path}/") for path in paths)


async def put_files(channel: Channel, files: Mapping[str, bytes]) -> None:
    """Write `files`, whose names are relative to HOME, readable by the container's user only."""
    if files:
        encoded = {name: base64.b64encode(content).decode() for name, content in files.items()}
        await channel.call(guest_source("home_files.py"), {"put": encoded})


async def collect_files(
    channel: Channel, paths: Sequence[str], *, limit: int = 1 << 20
) -> dict[str, bytes]:
    """The regular files at or below `paths`, by their names relative to HOME."""
    source = guest_source("home_files.py")
    encoded_limit = limit * 4 // 3 + 4096  # Base64 adds a third, and the names need room too.
    answer = await channel.call(source, {"collect": list(paths)}, limit=encoded_limit)
    # The agent can tamper with the script, so its answer may have any shape and any names.
    try:
        if len(answer) > MAX_FILES or not all(is_below(name, paths) for name in answer):
            raise ValueError
        return {name: base64.b64decode(content) for name, content in answer.items()}
    except (ValueError, TypeError, AttributeError):
        raise AgentError(
            "helper_failed", "The container returned files that were not asked for."
        ) from None
