"""The request that creates a locked container, and the check that the engine took all of it."""

import resource
from typing import Any

from ...errors import StartError
from ...state import state_folder, write_atomically
from ..base import HOSTNAME, NOBODY, ContainerSpec, Mount, Scratch, Volume
from ..limits import report_dropped
from ..owner import labels_for
from .daemon import Daemon

Json = dict[str, Any]

RESOLVER = "nameserver 127.0.0.1"
_HOSTS = [
    "127.0.0.1 localhost",
    f"127.0.0.1 {HOSTNAME}",
    "::1 ip6-localhost",
]  # the supervisor listens on IPv4


def container_user(spec: ContainerSpec, daemon: Daemon, shares_files: bool) -> tuple[int, int]:
    if not shares_files:
        return NOBODY
    # Rootless Docker has no way to keep an id: the user is its root.
    return (0, 0) if daemon.rootless and not daemon.podman else spec.owner


def creation_request(
    spec: ContainerSpec, daemon: Daemon, runtime: str | None, shares_files: bool
) -> Json:
    user = container_user(spec, daemon, shares_files)
    # Docker's own set-up of an empty network takes half of a start. runc makes one unaided, and we mount the files.
    unaided = (
        shares_files
        and not daemon.podman
        and (runtime or daemon.info.get("DefaultRuntime")) == "runc"
    )
    host: Json = {
        "AutoRemove": True,
        "NetworkMode": "none",
        "IpcMode": "private",
        "ReadonlyRootfs": True,
        "CapDrop": ["ALL"],
        "SecurityOpt": ["no-new-privileges"],
        "Init": False,
        "LogConfig": {"Type": "none"},
        "Memory": spec.limits.memory,
        "MemorySwap": spec.limits.memory,
        "PidsLimit": spec.limits.pids,
        "Sysctls": {"net.ipv4.ip_unprivileged_port_start": "0"},
        "Mounts": [],
        "Binds": [],
        "Tmpfs": {},
    }
    if daemon.podman or daemon.info.get("CpuCfsQuota", True):
        host["NanoCpus"] = int(max(0.01, min(spec.limits.cpus, daemon.info.get("NCPU") or 1)) * 1e9)
    if runtime:
        host["Runtime"] = runtime
    files = _accounts(user, spec.home)
    if unaided:
        files |= {"hosts": _HOSTS, "resolv.conf": [RESOLVER]}
    else:
        host["ExtraHosts"] = [f"{HOSTNAME}:127.0.0.1"]
        if daemon.podman:  # which takes no DNS settings for a container without a network
            files["resolv.conf"] = [RESOLVER]
        else:
            host |= {"Dns": ["127.0.0.1"], "DnsSearch": ["."], "DnsOptions": ["ndots:1"]}
    if daemon.podman and shares_files and daemon.rootless:
        host["UsernsMode"] = "keep-id"
    elif daemon.podman and daemon.address.socket:
        host["Ulimits"] = _reachable_ulimits()
    for mount in [*(_in_etc(files, user, spec.home) if shares_files else ()), *spec.mounts]:
        _add_mount(host, mount, user, daemon)
    return {
        "Image": spec.image,
        "Entrypoint": list(spec.command[:1]),
        "Cmd": list(spec.command[1:]),
        "Healthcheck": {"Test": ["NONE"]},
        "User": "{}:{}".format(*user),
        "Hostname": HOSTNAME,
        "WorkingDir": "/",
        "Env": [f"HOME={spec.home}"],
        "Labels": labels_for(spec),
        **dict.fromkeys(
            ("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), True
        ),
        "Tty": False,
        "NetworkDisabled": unaided,
        "HostConfig": host,
    }


def check_created(
    inspected: Json, spec: ContainerSpec, daemon: Daemon, runtime: str | None
) -> list[str]:
    """Engines drop what they cannot do, some without a word. Returns warnings."""
    host = inspected["HostConfig"]
    if (
        host.get("NetworkMode") != "none"
        or not host.get("ReadonlyRootfs")
        or host.get("Privileged")
    ):
        remedy = "Use the engine's own socket, not a proxy that rewrites requests."
        raise StartError(
            "not_isolated", f"{daemon.name} created a weaker container than was asked for.", remedy
        )
    actual = daemon.info.get("DefaultRuntime", "") if daemon.podman else host.get("Runtime", "")
    if runtime and runtime not in (actual, actual.rpartition("/")[2]):
        remedy = f"Podman's API cannot choose one: start its service with `podman --runtime {runtime} system service`."
        raise StartError(
            "runtime_missing",
            f"{daemon.name} would use {actual}, not the runtime {runtime}.",
            remedy,
        )
    kept = {
        "memory": host.get("Memory"),
        "cpus": host.get("NanoCpus") or host.get("CpuQuota"),
        "pids": host.get("PidsLimit"),
    }
    dropped = [name for name, value in kept.items() if (value or 0) <= 0]
    remedy = "The engine needs those cgroup controllers; a rootless one needs cgroup v2, with them delegated."
    return report_dropped(dropped, spec, daemon.name, remedy)


def _add_mount(
    host: Json, mount: Mount | Scratch | Volume, user: tuple[int, int], daemon: Daemon
) -> None:
    # File names come from the workspace. Podman joins every kind of mount into text and splits it again, and so
    # does Docker with `Binds`, the only kind that it labels.
    if isinstance(mount, Scratch):
        _refuse(":" if daemon.podman else "", mount.target, daemon)
        # Podman would fill a tmpfs with what it covers, which is what it is there to hide.
        owner = (
            "notmpcopyup,U,mode=755" if daemon.podman else "uid={},gid={},mode=755".format(*user)
        )
        access = "ro" if mount.read_only else "rw"
        host["Tmpfs"][mount.target] = (
            f"{access},exec,nosuid,nodev,size={max(mount.size, 4096)},{owner}"
        )
    elif isinstance(mount, Volume):
        _refuse(',"\n' if daemon.podman else "", mount.target, daemon)
        options = {} if daemon.podman else {"VolumeOptions": {"NoCopy": True}}
        host["Mounts"].append({"Type": "volume", "Target": mount.target, **options})
    else:
        paths, selinux = f"{mount.source}{mount.target}", daemon.has("selinux")
        if selinux or (daemon.podman and ":" not in paths):
            _refuse(":", mount.target, daemon, str(mount.source))
            host["Binds"].append(
                f"{mount.source}:{mount.target}:{'ro' if mount.read_only else 'rw'}{',z' * selinux}"
            )
        else:
            _refuse(',"=\n' if daemon.podman else "", mount.target, daemon, str(mount.source))
            host["Mounts"].append(
                {
                    "Type": "bind",
                    "Source": str(mount.source),
                    "Target": mount.target,
                    "ReadOnly": mount.read_only,
                }
            )


def _refuse(characters: str, target: str, daemon: Daemon, source: str = "") -> None:
    if found := [(path, sign) for path in (target, source) for sign in characters if sign in path]:
        message = f"{daemon.name} cannot mount {found[0][0]!r} safely, because of the {found[0][1]!r} in it."
        raise StartError("mount_refused", message, "Rename it, or use --mode review.")


def _accounts(user: tuple[int, int], home: str) -> dict[str, list[str]]:
    uid, gid = user
    users = {
        0: "root:x:0:0::/root:/bin/sh",
        NOBODY[0]: "nobody:x:65534:65534::/nonexistent:/bin/false",
    }
    users[uid] = f"{'sandbox' if uid else 'root'}:x:{uid}:{gid}::{home}:/bin/sh"
    groups = {gid: f"sandbox:x:{gid}:", 0: "root:x:0:", NOBODY[1]: "nogroup:x:65534:"}
    return {"passwd": list(users.values()), "group": list(groups.values())}


def _in_etc(files: dict[str, list[str]], user: tuple[int, int], home: str) -> list[Mount]:
    folder = state_folder("etc", "{}-{}{}".format(*user, home.replace("/", "-")))
    for name, lines in files.items():
        if not (folder / name).exists():
            write_atomically(folder / name, "".join(f"{line}\n" for line in lines).encode(), 0o644)
    return [Mount(folder / name, f"/etc/{name}", read_only=True) for name in files]


def _reachable_ulimits() -> list[Json]:
    """Rootful Podman asks for more than the machine's hard limits, which fails where it may not raise them."""
    hard = {
        "nofile": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "nproc": resource.getrlimit(resource.RLIMIT_NPROC)[1],
    }
    return [
        {"Name": name, "Soft": most, "Hard": most}
        for name, most in hard.items()
        if 0 < most < 1 << 20
    ]
