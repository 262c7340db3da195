"""Creates, connects to, lists and removes the pods of sandboxes."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import os
import socket
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from ...config.kubernetes import Kubernetes
from ...errors import StartError, TransientStartError
from ..base import LABEL, Container, ContainerSpec, Listing, Sharing, refuse_mounts
from ..blocking import CALL_SECONDS, REMOVAL_SECONDS, in_background, outcome
from ..owner import OWNER_LABEL, is_leftover, new_name, process_table
from ..wire import FramedWire
from . import manifest, pod_status, policies
from .api import Cluster, Json, PodSecurityRefusal, kubeconfig

T = TypeVar("T")

_WEAKER = (
    "Only a NetworkPolicy fences this pod (kubernetes.accept_weaker_isolation): "
    "the agent can reach its node."
)
# A sweep leaves a finished pod alone for this long, so that its owner can read why it ended.
_DIAGNOSIS_SECONDS = 60


class Pod(FramedWire):
    """Implements `Container`. It exists before the creation does, so that it can undo it."""

    def __init__(self, cluster: Cluster, run_id: str) -> None:
        super().__init__()
        self.name = new_name(run_id)
        self.image_id = ""
        self.warnings: Sequence[str] = ()
        self.path = f"{cluster.pods}/{self.name}"
        self._cluster = cluster
        self._creation: concurrent.futures.Future[Json] | None = None
        self._removal: concurrent.futures.Future[None] | None = None

    async def create(self, body: Json) -> None:
        self._creation = in_background(
            lambda: self._cluster.request("POST", self._cluster.pods, body)
        )
        manifest.check_admitted(body, await _result(self._creation))

    async def wait(self, done: Callable[[Json], bool], image: str, deadline: float) -> Json:
        """Poll until `done(pod)`. Raises if the pod fails, or at the monotonic `deadline`."""
        began, pause = time.monotonic(), 0.1
        while True:
            pod = await _result(in_background(lambda: self._cluster.request("GET", self.path)))
            if error := pod_status.failure(pod, image):
                raise error
            if done(pod):
                return pod
            if time.monotonic() > deadline:
                raise pod_status.timeout_error(pod, round(time.monotonic() - began))
            pause = min(pause * 1.1, 1)
            await asyncio.sleep(pause)

    async def attach(self) -> str:
        """Connect through the courier, and return the ways out that the pod reports.

        The report is the first line of output, such as `eth0`. The command runs if it is empty.
        """
        from .exec_stream import pump

        command = manifest.program("carry")
        websocket = await _result(
            in_background(lambda: self._cluster.open_exec(self.name, manifest.COURIER, command))
        )
        ours, pumps = socket.socketpair()
        in_background(lambda: pump(websocket, pumps))
        await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=ours)
        report = b""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(CALL_SECONDS):
                while b"\n" not in report and len(report) < 4096 and (data := await self.read()):
                    report += data
        ways_out, complete, rest = report.partition(b"\n")
        if not complete:
            raise TransientStartError(
                "pod_failed", f"The pod did not answer. {self.stderr_tail()}", "Try again."
            )
        # The command's first output came in the same read, so it is put back.
        if rest:
            self._stdout.insert(0, memoryview(rest))
        return ways_out.decode(errors="replace")

    async def remove(self, *, is_idle: bool = False) -> None:
        self.hang_up()
        self._removal = self._removal or in_background(self._delete_once_created)
        with contextlib.suppress(TimeoutError, StartError):
            await outcome(self._removal, REMOVAL_SECONDS)

    def _delete_once_created(self) -> None:
        """A cancelled start may still be creating it, and an early deletion would miss it."""
        if self._creation:
            concurrent.futures.wait([self._creation])
            self._cluster.request("DELETE", self.path)


class KubernetesEngine:
    """Implements `Engine`. A cluster never shares our files, so every workspace is copied."""

    shares_state = has_our_mounts = False

    def __init__(self, settings: Kubernetes, runtime: str | None) -> None:
        self._settings = dataclasses.replace(
            settings, runtime_class=settings.runtime_class or runtime
        )
        self._connection: concurrent.futures.Future[Cluster] | None = None

    def connect_early(self) -> None:
        """The client library is imported here, so there would be nothing to gain."""

    async def sockets(self) -> Sequence[Path]:
        """A kubeconfig gives control of the cluster, as a socket does of a daemon."""
        return [
            Path(name).expanduser().absolute()
            for name in (kubeconfig() or "").split(os.pathsep)
            if name
        ]

    async def sharing(self, image: str, folder: Path | None = None) -> Sharing:
        return Sharing.REMOTE

    async def keeps_volumes(self, *, with_mounts: bool) -> bool:
        return False

    async def sweep_volumes(self, *, everything: bool = False) -> list[str]:
        return []

    async def start(
        self, spec: ContainerSpec, on_waiting: Callable[[], None] = lambda: None
    ) -> Container:
        on_waiting()
        refuse_mounts(spec)
        # We stop before the caller's own deadline, which could not say what the pod waited for.
        deadline = time.monotonic() + 0.8 * spec.start_timeout
        try:
            return await self._start(spec, deadline, cut_off=True)
        except PodSecurityRefusal:
            if not self._settings.accept_weaker_isolation:
                raise
        return await self._start(spec, deadline, cut_off=False)

    async def containers(self) -> list[Listing]:
        return [
            Listing(
                pod["metadata"]["name"],
                pod["status"].get("phase", "").lower(),
                pod["metadata"]["annotations"],
            )
            for pod in await self._pods(labelSelector=LABEL)
        ]

    async def sweep(self) -> list[str]:
        # We do not list every pod, because in a fleet nearly all are running and someone else's.
        idle, local = await asyncio.gather(
            self._pods(labelSelector=LABEL, fieldSelector="status.phase!=Running"),
            self._pods(labelSelector=f"{manifest.MACHINE_LABEL}={process_table()}"),
        )
        names = sorted({pod["metadata"]["name"] for pod in idle + local if _is_leftover(pod)})
        cluster = await self._cluster()
        await _result(
            in_background(
                lambda: [cluster.request("DELETE", f"{cluster.pods}/{name}") for name in names]
            )
        )
        return names

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection and connection.done() and not connection.exception():
            connection.result().close()

    async def _start(self, spec: ContainerSpec, deadline: float, *, cut_off: bool) -> Pod:
        """With `cut_off` the pod's interfaces go down. Without it, a NetworkPolicy must hold."""
        pod = Pod(await self._cluster(), spec.run_id)
        body = manifest.sandbox_pod(
            pod.name, spec, self._settings, spec.start_timeout, cut_off=cut_off
        )
        try:
            if not cut_off:
                await self._check_policies(body["metadata"]["labels"])
            await pod.create(body)
            if not cut_off:
                await self._check_canary(spec, deadline)
                pod.warnings = [_WEAKER]
            running = await pod.wait(pod_status.is_running, spec.image, deadline)
            pod.image_id = running["status"]["containerStatuses"][0].get("imageID", "")
            if ways_out := await pod.attach():
                remedy = (
                    "Look for a webhook that changes init containers, "
                    "or a runtime that keeps interfaces up."
                    if cut_off
                    else "The network plugin must enforce NetworkPolicy, "
                    "and kubernetes.canary must be off the node."
                )
                raise StartError(
                    "not_isolated", f"The pod is not cut off: it still has {ways_out}.", remedy
                )
        except BaseException:
            await pod.remove()
            raise
        return pod

    async def _check_policies(self, labels: dict[str, str]) -> None:
        cluster = await self._cluster()
        found = await _result(in_background(lambda: cluster.request("GET", cluster.policies)))
        if gap := policies.gap(found.get("items", ()), labels):
            remedy = (
                "Apply deploy/kubernetes/weaker-isolation.yaml, "
                "in a namespace with no policy that allows more."
            )
            raise StartError("not_isolated", f"The pod would not be cut off: {gap}.", remedy)

    async def _check_canary(self, spec: ContainerSpec, deadline: float) -> None:
        """Our pod's failure to reach the canary proves something only if another pod can."""
        control = Pod(await self._cluster(), spec.run_id)
        try:
            await control.create(manifest.control_pod(control.name, spec, self._settings))
            finished = await control.wait(pod_status.is_finished, spec.image, deadline)
        finally:
            await control.remove()
        if finished["status"]["phase"] != "Succeeded":
            raise StartError(
                "not_isolated",
                "The NetworkPolicy cannot be shown to work: "
                "a pod outside it does not reach the canary either.",
                "Set kubernetes.canary to an ADDRESS:PORT "
                "that the namespace's other pods can reach.",
            )

    async def _pods(self, **selectors: str) -> list[Json]:
        cluster = await self._cluster()
        found = await _result(
            in_background(lambda: cluster.request("GET", cluster.pods, None, **selectors))
        )
        return [
            pod
            for pod in found.get("items", ())
            if OWNER_LABEL in pod["metadata"].get("annotations", ())
        ]

    async def _cluster(self) -> Cluster:
        """Concurrent callers share one attempt to connect, and a failed one is made again."""
        if not self._connection or (self._connection.done() and self._connection.exception()):
            self._connection = in_background(lambda: Cluster(self._settings))
        return await _result(self._connection)


async def _result(call: "concurrent.futures.Future[T]") -> T:
    try:
        return await outcome(call)
    except TimeoutError:
        remedy = "Check that `kubectl get pods` works from here."
        raise TransientStartError(
            "engine_unreachable", "The cluster does not answer.", remedy
        ) from None


def _is_leftover(pod: Json) -> bool:
    """Unlike a Docker container, a pod that has finished stays until someone deletes it."""
    metadata = pod["metadata"]
    age = time.time() - datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()
    if pod_status.is_finished(pod) and age > _DIAGNOSIS_SECONDS:
        return True
    return is_leftover(
        metadata["annotations"], running=pod["status"].get("phase") == "Running", age=age
    )
