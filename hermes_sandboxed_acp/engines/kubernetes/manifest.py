"""A sandbox's pod, and the check that the cluster admitted it as it was."""

import json
import secrets
from typing import Any

from ...channel.guest_code import guest_source
from ...config.kubernetes import Kubernetes
from ...errors import StartError
from ..base import HOSTNAME, LABEL, NOBODY, ContainerSpec, Scratch
from ..owner import labels_for, process_table
from .api import Json

AGENT, COURIER = "agent", "courier"
NETWORK_LABEL = f"{LABEL}.network"
MACHINE_LABEL = f"{LABEL}.machine"

_PULL_POLICIES = {"always": "Always", "ifnotpresent": "IfNotPresent", "never": "Never"}
_SMALL = {
    "requests": {"cpu": "10m", "memory": "16Mi"},
    "limits": {"cpu": "500m", "memory": "128Mi"},
}
_UIDS = range(1_000_000, 2_000_000)  # above any person's, and still within a tar header's field


def program(role: str, **arguments: Any) -> list[str]:
    return ["python3", "-I", "-S", "-c", guest_source("pod.py"), role, json.dumps(arguments)]


def sandbox_pod(
    name: str, spec: ContainerSpec, settings: Kubernetes, patience: float, *, cut_off: bool
) -> Json:
    uid = secrets.choice(_UIDS)
    volumes: list[Json] = [{"name": "etc", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}]
    mounts = [
        {"name": "etc", "mountPath": f"/etc/{file}", "subPath": file, "readOnly": True}
        for file in ("passwd", "group")
    ]
    # An emptyDir belongs to root, and git distrusts that. So the agent gets a folder of its own inside each.
    for number, mount in enumerate(sorted(spec.mounts, key=lambda mount: mount.target)):
        medium, size = (
            ("Memory", max(mount.size, 4096)) if isinstance(mount, Scratch) else ("", settings.disk)
        )
        volumes.append(
            {"name": f"v{number}", "emptyDir": {"medium": medium, "sizeLimit": str(size)}}
        )
        read_only = isinstance(mount, Scratch) and mount.read_only
        mounts.append(
            {
                "name": f"v{number}",
                "mountPath": mount.target,
                "subPath": "own",
                "readOnly": read_only,
            }
        )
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
        patience=patience,
        cut_off=cut_off,
        canary=canary,
    )
    agent = _container(AGENT, spec, settings, command, uid) | {
        "env": [{"name": "HOME", "value": spec.home}],
        "volumeMounts": mounts,
        "resources": {
            "requests": _amounts(
                min(settings.cpu_request, limits.cpus), min(settings.memory_request, limits.memory)
            ),
            "limits": _amounts(limits.cpus, limits.memory),
        },
    }
    courier = _container(COURIER, spec, settings, program("watch", patience=patience), NOBODY[0])
    pod = _pod(name, spec, settings, [agent, courier])
    pod["metadata"]["labels"][NETWORK_LABEL] = "none"
    pod["spec"] |= {"initContainers": [prepare], "volumes": volumes}
    return pod


def control_pod(name: str, spec: ContainerSpec, settings: Kubernetes) -> Json:
    command = program("control", canary=settings.canary)
    return _pod(name, spec, settings, [_container("control", spec, settings, command, NOBODY[0])])


def check_admitted(asked: Json, admitted: Json) -> None:
    """Admission webhooks add tokens, sidecars and more to pods."""
    spec = admitted["spec"]
    changed = [
        key
        for key in ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace")
        if spec.get(key)
    ]
    ours = {container["name"]: container for container in asked["spec"]["containers"]}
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
            f"The cluster added to the sandbox's pod, or changed: {', '.join(dict.fromkeys(changed))}.",
            "Exempt the namespace from the webhook that does this, such as sidecar or identity injection.",
        )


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
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostname": HOSTNAME,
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
    return {
        "name": name,
        "image": spec.image,
        "imagePullPolicy": _PULL_POLICIES.get(settings.pull_policy or ""),
        "command": [
            word.replace("$", "$$") for word in command
        ],  # or the kubelet would expand $(NAME)
        "workingDir": "/",
        "resources": _SMALL,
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


def _amounts(cpus: float, memory: int) -> dict[str, str]:
    return {"cpu": f"{max(10, round(cpus * 1000))}m", "memory": str(memory)}
