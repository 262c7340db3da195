"""Which of the user's supplementary groups the container's user gets.

Files that the user may use through a group must be as usable inside. But the group that owns an
engine's socket is as good as root on the host, so that one stays out, and so does root's.
"""

import contextlib
import grp
import os
import pwd
import re

from ..base import ContainerSpec, Mount
from .address import usual_sockets
from .daemon import Daemon

_ENGINES_GROUPS = ("docker", "podman")
_PLAIN_NAME = re.compile(r"[\w.-]+", re.ASCII)


def container_groups(spec: ContainerSpec, daemon: Daemon) -> dict[int, str]:
    """Each gid with its name. A rootless engine has no mapping for any of them."""
    return {} if daemon.rootless else _users_groups(spec.owner, daemon)


def lost_groups_warning(spec: ContainerSpec, daemon: Daemon) -> list[str]:
    """For a rootless engine, if the user has a mounted folder only through such a group."""
    if not (daemon.rootless and (groups := _users_groups(spec.owner, daemon))):
        return []
    for mount in spec.mounts:
        if isinstance(mount, Mount) and str(mount.source) == mount.target:
            with contextlib.suppress(OSError):
                found = os.lstat(mount.source)
                if found.st_gid in groups:
                    return [
                        f"Rootless {daemon.name} cannot give the agent your group "
                        f"{groups[found.st_gid]}, so other users' files may be closed to it. "
                        "--mode review works on a copy."
                    ]
    return []


def _users_groups(owner: tuple[int, int], daemon: Daemon) -> dict[int, str]:
    gids = set(os.getgroups())
    if owner[0] != os.geteuid():  # Root runs the container as the workspace's owner.
        with contextlib.suppress(KeyError):
            account = pwd.getpwuid(owner[0])
            gids.update(os.getgrouplist(account.pw_name, account.pw_gid))
    gids -= {0, owner[1]}
    for socket in filter(None, (daemon.address.socket, *usual_sockets()) if gids else ()):
        with contextlib.suppress(OSError):
            gids.discard(socket.stat().st_gid)
    names = {gid: _name_of(gid) for gid in sorted(gids)}
    return {gid: name for gid, name in names.items() if name not in _ENGINES_GROUPS}


def _name_of(gid: int) -> str:
    with contextlib.suppress(KeyError):
        if _PLAIN_NAME.fullmatch(name := grp.getgrgid(gid).gr_name):
            return name
    return f"group{gid}"
