"""The request that creates a hardened container, and the check that the daemon kept all of it.

`_hardening` is the part that never varies. The rest of this file adapts users, name resolution and
mounts to what Docker and Podman each accept.
"""

import hashlib
import resource
from typing import Any

from ...errors import StartError
from ...state import state_folder, write_atomically
from ..base import HOSTNAME, NOBODY, ContainerSpec, Mount, Scratch, Volume
from ..limits import report_dropped
from ..owner import labels_for
from .daemon import Daemon
from .groups import container_groups, lost_groups_warning

Json = dict[str, Any]

# The supervisor answers DNS queries itself, for the allowed hosts only.
RESOLVER = "nameserver 127.0.0.1"
# `localhost` has no IPv6 address here, because the supervisor listens only on IPv4.
_HOSTS = ["127.0.0.1 localhost", f"127.0.0.1 {HOSTNAME}", "::1 ip6-localhost"]


def container_user(spec: ContainerSpec, daemon: Daemon, shares_files: bool) -> tuple[int, int]:
    """The uid and gid inside whose files, written through a mount, are the owner's outside."""
    if not shares_files:
        return NOBODY
    # Rootless Docker cannot keep a uid. It maps the user to root in the container.
    return (0, 0) if daemon.rootless and not daemon.podman else spec.owner


def _hardening(spec: ContainerSpec) -> Json:
    return {
        # The container ends when its stdin closes, and this removes it even if we were killed.
        "AutoRemove": True,
        # The only way out is the supervisor's channel, which leads to our proxy.
        "NetworkMode": "none",
        "IpcMode": "private",
        "ReadonlyRootfs": True,
        "CapDrop": ["ALL"],
        # A setuid program in the image or the workspace gives the agent nothing.
        "SecurityOpt": ["no-new-privileges"],
        # The supervisor must be PID 1, which the agent cannot stop or kill.
        "Init": False,
        # The default driver would store the whole channel on the engine's disk.
        "LogConfig": {"Type": "none"},
        "Memory": spec.limits.memory,
        # This is the sum of memory and swap, so the container gets no swap.
        "MemorySwap": spec.limits.memory,
        "PidsLimit": spec.limits.pids,
        "ShmSize": spec.shared_memory,
        # The supervisor listens on ports 53 and 443 of loopback, and has no capability.
        "Sysctls": {"net.ipv4.ip_unprivileged_port_start": "0"},
    }


def creation_request(
    spec: ContainerSpec, daemon: Daemon, runtime: str | None, shares_files: bool
) -> Json:
    """The body of `POST /containers/create`."""
    user = container_user(spec, daemon, shares_files)
    # Docker's set-up of an empty network takes half of a start. runc makes an empty network
    # namespace without it, and we then mount the two files that Docker would have written.
    skips_network_setup = (
        shares_files
        and not daemon.podman
        and (runtime or daemon.info.get("DefaultRuntime")) == "runc"
    )
    host: Json = _hardening(spec) | {"Mounts": [], "Binds": [], "Tmpfs": {}}
    # Docker refuses a CPU limit that its kernel lacks, or that exceeds the machine's CPUs.
    if daemon.podman or daemon.info.get("CpuCfsQuota", True):
        host["NanoCpus"] = int(max(0.01, min(spec.limits.cpus, daemon.info.get("NCPU") or 1)) * 1e9)
    if runtime:
        host["Runtime"] = runtime
    # Where no file of the host is mounted, a group would give nothing.
    groups = container_groups(spec, daemon) if shares_files else {}
    host["GroupAdd"] = list(map(str, groups))
    files = _accounts(user, groups, spec.home)
    if skips_network_setup:
        files |= {"hosts": _HOSTS, "resolv.conf": [RESOLVER]}
    else:
        host["ExtraHosts"] = [f"{HOSTNAME}:127.0.0.1"]
        if daemon.podman:  # Podman takes no DNS settings for a container without a network.
            files["resolv.conf"] = [RESOLVER]
        else:
            host |= {"Dns": ["127.0.0.1"], "DnsSearch": ["."], "DnsOptions": ["ndots:1"]}
    if daemon.podman and shares_files and daemon.rootless:
        # The user keeps their uid inside, so that what the agent writes is theirs.
        host["UsernsMode"] = "keep-id"
    elif daemon.podman and daemon.address.socket:
        host["Ulimits"] = _reachable_ulimits()
    etc = _etc_mounts(files) if shares_files else []
    for mount in [*etc, *spec.mounts]:
        _add_mount(host, mount, user, daemon)
    return {
        "Image": spec.image,
        # The image's own entrypoint and health check would run outside the supervisor.
        "Entrypoint": list(spec.command[:1]),
        "Cmd": list(spec.command[1:]),
        "Healthcheck": {"Test": ["NONE"]},
        "User": "{}:{}".format(*user),
        "Hostname": HOSTNAME,
        "WorkingDir": "/",
        "Env": [f"HOME={spec.home}"],
        "Labels": labels_for(spec),
        # StdinOnce closes the container's stdin when our connection ends, however it ends.
        **dict.fromkeys(
            ("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), True
        ),
        "Tty": False,
        "NetworkDisabled": skips_network_setup,
        "HostConfig": host,
    }


def check_created(
    inspected: Json, spec: ContainerSpec, daemon: Daemon, runtime: str | None
) -> list[str]:
    """Compare the created container with the request. Returns warnings for the user.

    Engines drop what they cannot do, some without a word, and a proxy may rewrite the request.
    """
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
        remedy = (
            "Podman's API cannot choose one: "
            f"start its service with `podman --runtime {runtime} system service`."
        )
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
    remedy = (
        "The engine needs those cgroup controllers; "
        "a rootless one needs cgroup v2, with them delegated."
    )
    return report_dropped(dropped, spec, daemon.name, remedy) + lost_groups_warning(spec, daemon)


def _add_mount(
    host: Json, mount: Mount | Scratch | Volume, user: tuple[int, int], daemon: Daemon
) -> None:
    """Add the mount in a form that the engine cannot misread, or refuse it.

    File names come from the workspace, so they are hostile. Podman joins every kind of mount into
    text and splits it again, so a folder named `a,rw,source=/` would become options. Docker does
    that only with `Binds`, which is also the only kind that it gives an SELinux label.
    """
    if isinstance(mount, Scratch):
        _refuse_characters(":" if daemon.podman else "", mount.target, daemon)
        # Podman would fill a tmpfs with what it covers, which is what it is there to hide.
        owner = (
            "notmpcopyup,U,mode=755" if daemon.podman else "uid={},gid={},mode=755".format(*user)
        )
        access = "ro" if mount.read_only else "rw"
        host["Tmpfs"][mount.target] = (
            f"{access},exec,nosuid,nodev,size={max(mount.size, 4096)},{owner}"
        )
    elif isinstance(mount, Volume):
        _refuse_characters(',"\n' if daemon.podman else "", mount.target, daemon)
        options = {} if daemon.podman else {"VolumeOptions": {"NoCopy": True}}
        source = {"Source": mount.name} if mount.name else {}
        host["Mounts"].append({"Type": "volume", "Target": mount.target, **source, **options})
    else:
        paths, selinux = f"{mount.source}{mount.target}", daemon.has("selinux")
        if selinux or (daemon.podman and ":" not in paths):
            _refuse_characters(":", mount.target, daemon, str(mount.source))
            flags = ("ro" if mount.read_only else "rw") + (",z" if selinux else "")
            host["Binds"].append(f"{mount.source}:{mount.target}:{flags}")
        else:
            _refuse_characters(
                ',"=\n' if daemon.podman else "", mount.target, daemon, str(mount.source)
            )
            host["Mounts"].append(
                {
                    "Type": "bind",
                    "Source": str(mount.source),
                    "Target": mount.target,
                    "ReadOnly": mount.read_only,
                }
            )


def _refuse_characters(characters: str, target: str, daemon: Daemon, source: str = "") -> None:
    """Raise if either path holds one of `characters`."""
    for path in (target, source):
        for sign in characters:
            if sign in path:
                cause = f"cannot mount {path!r} safely, because of the {sign!r} in it"
                raise StartError(
                    "mount_refused", f"{daemon.name} {cause}.", "Rename it, or use --mode review."
                )


def _accounts(user: tuple[int, int], others: dict[int, str], home: str) -> dict[str, list[str]]:
    """The lines of /etc/passwd and /etc/group. git and `whoami` fail for a uid without a name."""
    uid, gid = user
    users = {
        0: "root:x:0:0::/root:/bin/sh",
        NOBODY[0]: "nobody:x:65534:65534::/nonexistent:/bin/false",
    }
    users[uid] = f"{'sandbox' if uid else 'root'}:x:{uid}:{gid}::{home}:/bin/sh"
    groups = {gid: f"sandbox:x:{gid}:", 0: "root:x:0:", NOBODY[1]: "nogroup:x:65534:"}
    groups |= {number: f"{name}:x:{number}:sandbox" for number, name in others.items()}
    return {"passwd": list(users.values()), "group": list(groups.values())}


def _etc_mounts(files: dict[str, list[str]]) -> list[Mount]:
    """Write the files into our state, once for each content, and mount them under /etc."""
    folder = state_folder("etc", hashlib.sha256(repr(files).encode()).hexdigest()[:16])
    for name, lines in files.items():
        if not (folder / name).exists():
            write_atomically(folder / name, "".join(f"{line}\n" for line in lines).encode(), 0o644)
    return [Mount(folder / name, f"/etc/{name}", read_only=True) for name in files]


def _reachable_ulimits() -> list[Json]:
    """This machine's hard limits. Rootful Podman asks for more, and fails if it is refused."""
    hard = {
        "nofile": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "nproc": resource.getrlimit(resource.RLIMIT_NPROC)[1],
    }
    return [
        {"Name": name, "Soft": most, "Hard": most}
        for name, most in hard.items()
        if 0 < most < 1 << 20
    ]
