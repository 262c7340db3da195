"""Requests to the cluster, as plain JSON.

The official client finds the cluster, signs in and connects. Its generated methods are not used:
they differ between its releases, and are slow to build their models.
"""

import json
import os
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from ...config.kubernetes import Kubernetes
from ...errors import StartError, TransientStartError
from ..blocking import FIRST_CONTACT_SECONDS

Json = dict[str, Any]

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REMEDY = "Check KUBECONFIG and kubernetes.context; `kubectl get pods` should work from here."


class PodSecurityRefusal(StartError):
    """The namespace forbids the init container. The user may have accepted weaker isolation."""


class Cluster:
    """A connection to one namespace. Every method blocks, and so does the constructor."""

    def __init__(self, settings: Kubernetes) -> None:
        try:
            # The client is an optional dependency.
            client, config, rest = (
                import_module(f"kubernetes.{name}") for name in ("client", "config", "client.rest")
            )
        except ImportError:
            remedy = 'In the project\'s folder, run: pip install ".[kubernetes]"'
            raise StartError(
                "engine_unreachable", "The Kubernetes client is not installed.", remedy
            ) from None
        self._configuration = client.Configuration()
        try:
            if files := kubeconfig():
                config.load_kube_config(
                    files, settings.context, self._configuration, persist_config=False
                )
                contexts, current = config.list_kube_config_contexts(files)
                chosen = next(
                    (entry for entry in contexts if entry["name"] == settings.context), current
                )
                namespace = chosen["context"].get("namespace")
            else:
                # With no kubeconfig we may be in a pod ourselves, as a CI job often is.
                config.load_incluster_config(self._configuration)
                namespace = _OWN_NAMESPACE.read_text().strip()
            self._pool = rest.RESTClientObject(self._configuration).pool_manager
        except Exception as error:
            # The loader lets every kind through, from YAML's errors to a credential plugin's.
            raise StartError(
                "engine_unreachable", f"Found no Kubernetes cluster: {error}", _REMEDY
            ) from None
        self.namespace: str = settings.namespace or namespace or "default"
        in_namespace = f"namespaces/{quote(self.namespace, safe='')}"
        self.pods = f"/api/v1/{in_namespace}/pods"
        self.policies = f"/apis/networking.k8s.io/v1/{in_namespace}/networkpolicies"

    def request(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        """The response's JSON, which is empty if the object at `path` is gone."""
        from urllib3.exceptions import HTTPError, ProtocolError

        try:
            response = self._pool.request(
                method,
                f"{self._configuration.host}{path}?{urlencode(query)}",
                body=json.dumps(body) if body else None,
                headers={
                    "Content-Type": "application/json",
                    "Accept": "application/json",
                    **self._credentials(),
                },
                timeout=FIRST_CONTACT_SECONDS,
                retries=False,
            )
        except (HTTPError, OSError) as error:
            kind = TransientStartError if isinstance(error, ProtocolError) else StartError
            raise kind(
                "engine_unreachable", f"Cannot reach {self._configuration.host}: {error}", _REMEDY
            ) from None
        if response.status == 404 and method != "POST":
            return {}
        if response.status >= 300:
            raise refusal(response.status, response.data, self.namespace)
        return dict(json.loads(response.data))

    def open_exec(self, pod: str, container: str, command: list[str]) -> Any:
        """Run the command as `kubectl exec` would. Returns a connected `websocket.WebSocket`."""
        from websocket import WebSocketBadStatusException, WebSocketException

        streams = import_module("kubernetes.stream.ws_client")
        query = [
            ("container", container),
            ("command", command),
            *((name, "1") for name in ("stdin", "stdout", "stderr")),
        ]
        url = streams.get_websocket_url(f"{self._configuration.host}{self.pods}/{pod}/exec", query)
        try:
            return streams.create_websocket(self._configuration, url, self._credentials())
        except WebSocketBadStatusException as error:
            raise refusal(error.status_code, error.resp_body or b"", self.namespace) from None
        except (WebSocketException, OSError) as error:
            raise TransientStartError(
                "engine_failed", f"Cannot connect to the pod: {error}", _REMEDY
            ) from None

    def close(self) -> None:
        self._pool.clear()

    def _credentials(self) -> dict[str, str]:
        """The headers that sign us in. Each call may renew a token, so they are not kept."""
        return {
            entry["key"]: entry["value"]
            for entry in self._configuration.auth_settings().values()
            if entry["value"]
        }


def kubeconfig() -> str | None:
    """The kubeconfig files, separated as in PATH, or None if there are none."""
    usual = os.path.expanduser("~/.kube/config")
    return os.environ.get("KUBECONFIG") or (usual if os.path.exists(usual) else None)


def refusal(status: int, body: bytes, namespace: str) -> StartError:
    """The error for an HTTP failure. Only its wording tells the three kinds of 403 apart."""
    try:
        reason = str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        reason = body[:500].decode(errors="replace") or f"HTTP {status}"
    if "violates PodSecurity" in reason:
        return PodSecurityRefusal(
            "pod_security",
            f"The namespace {namespace} forbids the init container that cuts the pod off the "
            f"network: {reason}",
            "Use a namespace like deploy/kubernetes/sandboxes.yaml. Or set "
            "kubernetes.accept_weaker_isolation to rely on a NetworkPolicy, which leaves the pod's "
            "own node within the agent's reach.",
        )
    if "exceeded quota" in reason or "failed quota" in reason:
        remedy = (
            "Wait for other sandboxes to end, run `acp-sandbox prune`, lower `limits`, "
            "or raise the quota."
        )
        return StartError(
            "quota_exceeded",
            f"The quota of the namespace {namespace} has no room: {reason}",
            remedy,
        )
    if status == 401:
        return StartError(
            "engine_permission", "The cluster does not accept your credentials.", _REMEDY
        )
    if status == 403 and " cannot " in reason:
        remedy = (
            "Bind the role in deploy/kubernetes/sandboxes.yaml to this account, "
            "or set kubernetes.namespace."
        )
        return StartError("engine_permission", f"The cluster's RBAC refused: {reason}", remedy)
    kind = TransientStartError if status in (409, 429) or status >= 500 else StartError
    return kind(
        "engine_failed",
        f"The cluster refused: {reason}",
        "Check the `kubernetes` settings and the namespace.",
    )
