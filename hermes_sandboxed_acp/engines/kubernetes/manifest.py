"""A sandbox's pod, and the check that the cluster admitted it unchanged.

The pod has three containers of the same image, each running a part of `guest/pod.py`:

- `prepare`, the init container, takes the network interfaces down. It alone has capabilities, and
  it has ended before the others start.
- `agent` runs the sandbox's command as PID 1, under a uid of its own.
- `courier` is where we `exec`. It passes our stream to the agent's PID 1, and has another uid, so
  the agent cannot stop it.
"""

import json
import secrets
from typing import Any

from ...channel.guest_code import joined_source
from ...config.kubernetes import Kubernetes
from ...errors import StartError
from ..base import HOSTNAME, LABEL, NOBODY, ContainerSpec, Scratch
from ..owner import labels_for, process_table
from .api import Json

AGENT, COURIER = "agent", "courier"
NETWORK_LABEL = f"{LABEL}.network"
MACHINE_LABEL = f"{LABEL}.machine"

_PULL_POLICIES = {"always": "Always", "ifnotpresent": "IfNotPresent", "never": "Never"}
_HELPER_RESOURCES = {
    "requests": {"cpu": "10m", "memory": "16Mi"},
    "limits": {"cpu": "500m", "memory": "128Mi"},
}
# The process limit counts by uid across the node, so each pod draws its own. These lie above any
# person's uid, and still fit a tar header's field.
_UIDS = range(1_000_000, 2_000_000)


def program(role: str, **arguments: Any) -> list[str]:
    """The command that calls the function `role` of `guest/pod.py` with these arguments."""
    source = joined_source("interfaces.py", "pod.py")
    return ["python3", "-I", "-S", "-c", source, role, json.dumps(arguments)]


def sandbox_pod(
    name: str, spec: ContainerSpec, settings: Kubernetes, timeout: float, *, cut_off: bool
) -> Json:
    """The pod ends by itself if its owner has not connected within `timeout` seconds."""
    uid = secrets.choice(_UIDS)
    volumes, mounts = _volumes(spec, settings)
    folders = [f"/prepared/{volume['name']}/own" for volume in volumes[1:]]
    command = program("prepare", uid=uid, home=spec.home, folders=folders, cut_off=cut_off)
    prepare = _container("prepare", spec, settings, command, 0 if cut_off else uid)
    prepare["volumeMounts"] = [
        {"name": volume["name"], "mountPath": f"/prepared/{volume['name']}"} for volume in volumes
    ]
    if cut_off:
        prepare["securityContext"]["capabilities"]["add"] = ["NET_ADMIN", "CHOWN"]
    limits, canary = spec.limits, settings.canary
    command = program(
        "adopt",
        command=list(spec.command),
        pids=limits.pids,
        timeout=timeout,
        cut_off=cut_off,
        canary=canary,
    )
    agent = _container(AGENT, spec, settings, command, uid) | {
        "env": [{"name": "HOME", "value": spec.home}],
        "volumeMounts": mounts,
        "resources": {
            "requests": _resources(
                min(settings.cpu_request, limits.cpus), min(settings.memory_request, limits.memory)
            ),
            "limits": _resources(limits.cpus, limits.memory),
        },
    }
    courier = _container(COURIER, spec, settings, program("watch", timeout=timeout), NOBODY[0])
    pod = _pod(name, spec, settings, [agent, courier])
    # The shipped NetworkPolicy selects pods by this label.
    pod["metadata"]["labels"][NETWORK_LABEL] = "none"
    pod["spec"] |= {"initContainers": [prepare], "volumes": volumes}
    return pod


def control_pod(name: str, spec: ContainerSpec, settings: Kubernetes) -> Json:
    """A pod outside the NetworkPolicy, which succeeds if it reaches the canary."""
    command = program("control", canary=settings.canary)
    return _pod(name, spec, settings, [_container("control", spec, settings, command, NOBODY[0])])


def check_admitted(asked: Json, admitted: Json) -> None:
    """Refuse a pod that an admission webhook has weakened, before we connect to it.

    Webhooks add cloud tokens, sidecars and variables to pods, and the agent could use each of them.
    """
    spec = admitted["spec"]
    changed = [
        key
        for key in ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace")
        if spec.get(key)
    ]
    ours = {container["name"]: container for container in asked["spec"]["containers"]}
    # An init container with a restart policy goes on running beside the others.
    sidecars = [
        container for container in spec.get("initContainers", ()) if container.get("restartPolicy")
    ]
    for container in spec["containers"] + sidecars:
        if not (original := ours.get(container["name"])):
            changed.append(f"the container {container['name']}")
            continue
        paths = [mount["mountPath"] for mount in original.get("volumeMounts", ())]
        changed += [
            mount["mountPath"]
            for mount in container.get("volumeMounts", ())
            if mount["mountPath"] not in paths
        ]
        context = container.get("securityContext", {})
        changed += [
            key for key, value in original["securityContext"].items() if context.get(key) != value
        ]
        if container.get("envFrom") or any(
            "valueFrom" in entry for entry in container.get("env", ())
        ):
            changed.append("variables from the cluster's objects")
    if changed:
        raise StartError(
            "not_isolated",
            "The cluster added to the sandbox's pod, or changed: "
            f"{', '.join(dict.fromkeys(changed))}.",
            "Exempt the namespace from the webhook that does this, "
            "such as sidecar or identity injection.",
        )


def _volumes(spec: ContainerSpec, settings: Kubernetes) -> tuple[list[Json], list[Json]]:
    """The pod's volumes, and the agent's mounts of them. The first holds its passwd and group."""
    volumes: list[Json] = [{"name": "etc", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}]
    mounts = [
        {"name": "etc", "mountPath": f"/etc/{file}", "subPath": file, "readOnly": True}
        for file in ("passwd", "group")
    ]
    wanted = [Scratch("/dev/shm", spec.shared_memory), *spec.mounts]
    for number, mount in enumerate(sorted(wanted, key=lambda mount: mount.target)):
        name = f"v{number}"
        if isinstance(mount, Scratch):
            medium, size, read_only = "Memory", max(mount.size, 4096), mount.read_only
        else:
            medium, size, read_only = "", settings.disk, False
        volumes.append({"name": name, "emptyDir": {"medium": medium, "sizeLimit": str(size)}})
        # An emptyDir belongs to root, which git distrusts. The agent gets a folder inside it.
        mounts.append(
            {"name": name, "mountPath": mount.target, "subPath": "own", "readOnly": read_only}
        )
    return volumes, mounts


def _pod(name: str, spec: ContainerSpec, settings: Kubernetes, containers: list[Json]) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        # A label cannot hold a path, so what are labels elsewhere are annotations here.
        "metadata": {
            "name": name,
            "labels": {
                LABEL: name.removeprefix(f"{LABEL}-").strip("-"),
                MACHINE_LABEL: process_table(),
            },
            "annotations": labels_for(spec),
        },
        "spec": {
            "containers": containers,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": settings.deadline,
            "terminationGracePeriodSeconds": 0,
            # The agent gets no token for the cluster, and no variables that list its services.
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostname": HOSTNAME,
            # The supervisor answers DNS queries itself, on a low port and with no capability.
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "securityContext": {
                "seccompProfile": {"type": "RuntimeDefault"},
                "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
            },
            "runtimeClassName": settings.runtime_class,
            "imagePullSecrets": [{"name": secret} for secret in settings.pull_secrets],
            "nodeSelector": settings.node_selector,
            "tolerations": [{"key": key, "operator": "Exists"} for key in settings.tolerations],
        },
    }


def _container(
    name: str, spec: ContainerSpec, settings: Kubernetes, command: list[str], uid: int
) -> Json:
    """One container with the hardening that all of them share."""
    return {
        "name": name,
        "image": spec.image,
        "imagePullPolicy": _PULL_POLICIES.get(settings.pull_policy or ""),
        # The kubelet would expand `$(NAME)`, and takes `$$` for a plain `$`.
        "command": [word.replace("$", "$$") for word in command],
        "workingDir": "/",
        "resources": _HELPER_RESOURCES,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsUser": uid,
            "runAsGroup": uid,
            "runAsNonRoot": bool(uid),
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "privileged": False,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def _resources(cpus: float, memory: int) -> dict[str, str]:
    return {"cpu": f"{max(10, round(cpus * 1000))}m", "memory": str(memory)}
