"""The hosts that the user has allowed for one workspace, with `allow` or by answering "always".

It is kept in our state, as `remembered/KEY.json`, where no agent can write:

    {"format": 1, "workspace": "/home/me/shop", "hosts": ["docs.example"]}

Remembered hosts are never copied into `network.allow`. A sandbox asks `hosts_now` instead, so it
obeys `allow` and `allow --forget` while it runs. Writers take turns by flock and replace the file
whole, so a reader needs no lock.
"""

import fcntl
import functools
import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from ..errors import UsageError
from ..state import folder_key, state_folder, state_home, write_atomically
from .network import Network, allowed_host

FORMAT = 1
MAX_HOSTS = 1000

_FOLDER = "remembered"
_DAMAGE = (OSError, ValueError, KeyError, TypeError)

Hosts = tuple[str, ...]  # Each is spelt as in `network.allow`.


def read(folder: Path) -> Hosts:
    """The hosts of the workspace `folder`. Raises UsageError if their record is damaged."""
    file = _file_of(folder)
    try:
        return _read_file(file)
    except _DAMAGE as error:
        raise UsageError(
            "bad_config",
            f"Cannot read what was allowed for {folder}, in {file}: {error}.",
            "If a later release wrote it, upgrade. Otherwise delete it, and allow the hosts again.",
        ) from None


def follow(network: Network) -> Callable[[], Hosts]:
    """Gives `hosts_now` for these settings, cheaply enough for every request."""
    files = list(map(_file_of, network.remembered_for))

    def now() -> Hosts:
        found: list[str] = []
        for file in files:
            # A record that is damaged during a run allows nothing. The next start says why.
            with suppress(*_DAMAGE):
                found += _read_file(file)
        return tuple(dict.fromkeys(found))

    return now


def hosts_now(network: Network) -> Hosts:
    """The hosts that are remembered at this moment."""
    return follow(network)()


def allowed_now(network: Network) -> Hosts:
    """`network.allow`, and after it the hosts that are only remembered."""
    return tuple(dict.fromkeys((*network.allow, *hosts_now(network))))


def remember(folder: Path, hosts: Iterable[str]) -> None:
    """Add to the workspace's hosts. Raises ValueError for a text that is no host."""
    added = tuple(map(allowed_host, hosts))
    _update(folder, lambda old: tuple(dict.fromkeys((*old, *added))))


def forget(folder: Path, hosts: Iterable[str]) -> None:
    """Take these out of the workspace's hosts, if they are among them."""
    dropped = set(map(allowed_host, hosts))
    _update(folder, lambda old: tuple(host for host in old if host not in dropped))


def _file_of(folder: Path) -> Path:
    """`folder` is a real path. Resolving it here would follow a link that appears during a run."""
    return state_home() / _FOLDER / f"{folder_key(folder)}.json"


def _read_file(file: Path) -> Hosts:
    try:
        return _parse(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return ()


@functools.lru_cache(maxsize=8)
def _parse(content: bytes) -> Hosts:
    stored = json.loads(content)
    if stored["format"] != FORMAT:
        raise ValueError(f"its format is {stored['format']!r}, and this release knows {FORMAT}")
    if not isinstance(stored["hosts"], list):
        raise ValueError("it holds no list of hosts")
    return tuple(map(allowed_host, stored["hosts"]))


def _update(folder: Path, change: Callable[[Hosts], Hosts]) -> None:
    with open(state_folder(_FOLDER) / ".lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        hosts = change(read(folder))
        if len(hosts) > MAX_HOSTS:
            message = f"At most {MAX_HOSTS} hosts are remembered for one workspace."
            raise UsageError("bad_usage", message, "Drop some with `acp-sandbox allow --forget`.")
        if hosts:
            record = {"format": FORMAT, "workspace": os.fspath(folder), "hosts": hosts}
            write_atomically(_file_of(folder), json.dumps(record, indent=1).encode())
        else:
            _file_of(folder).unlink(missing_ok=True)
