"""Reads a pod's status: whether it runs, and if not, the cause and the remedy."""

from ...errors import StartError, TransientStartError
from .api import Json

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


def is_running(pod: Json) -> bool:
    statuses = pod["status"].get("containerStatuses")
    return bool(statuses) and all("running" in status["state"] for status in statuses)


def is_finished(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def failure(pod: Json, image: str) -> StartError | None:
    """Why this pod will never run, or None if it still may."""
    if not pod or pod["metadata"].get("deletionTimestamp"):
        return TransientStartError(
            "pod_failed", "The pod was deleted while it started.", "Try again."
        )
    for name, state in _states(pod):
        waiting, ended = state.get("waiting", {}), state.get("terminated", {})
        detail = (waiting or ended).get("message", "").strip()
        if waiting.get("reason") in _PULL_FAILURES:
            return StartError(
                "image_pull_failed",
                f"The cluster cannot pull {image}: {detail}",
                "Push it to a registry that the nodes can reach, "
                "and set `image` and kubernetes.pull_secrets.",
            )
        if ended.get("reason") in ("StartError", "ContainerCannotRun") and "python3" in detail:
            remedy = "Add python3 (3.9 or later) to the image, on its PATH."
            return StartError("python_missing", f"The image {image} has no python3.", remedy)
        # The control pod gives its answer as an exit status, so that is no failure to start.
        if name != "control" and (
            ended.get("exitCode") or waiting.get("reason") == "CreateContainerConfigError"
        ):
            cause = detail.rpartition("\n")[2] or (waiting or ended).get("reason")
            remedy = (
                "The image needs python3 3.9 or later, "
                "and the runtime must let NET_ADMIN take interfaces down."
            )
            return StartError("pod_failed", f"The pod's container `{name}` failed: {cause}", remedy)
    if is_finished(pod) and (reason := pod["status"].get("reason")):
        message = f"The node did not run the pod: {reason}. {pod['status'].get('message', '')}"
        return TransientStartError(
            "pod_failed", message, "Check the node with `kubectl describe node`."
        )
    return None


def timeout_error(pod: Json, seconds: float) -> StartError:
    """Why this pod does not run yet, once we have stopped waiting."""
    for condition in pod["status"].get("conditions", ()):
        if condition.get("reason") == "Unschedulable":
            return StartError(
                "pod_unschedulable",
                f"No node took the pod in {seconds:g} s: {condition.get('message')}",
                "Check the `kubernetes` requests and node_selector, add nodes, "
                "or raise start_timeout.",
            )
    waiting = [state["waiting"] for _, state in _states(pod) if "waiting" in state]
    cause = (
        waiting[0].get("message") or waiting[0].get("reason")
        if waiting
        else pod["status"].get("phase")
    )
    remedy = (
        "Raise start_timeout if the image is still being pulled; "
        "otherwise see `kubectl get events`."
    )
    return StartError("pod_failed", f"The pod did not start in {seconds:g} s ({cause}).", remedy)


def _states(pod: Json) -> list[tuple[str, Json]]:
    """The name and state of each container, init containers first."""
    statuses = [
        *pod["status"].get("initContainerStatuses", ()),
        *pod["status"].get("containerStatuses", ()),
    ]
    return [(status["name"], status["state"]) for status in statuses]
