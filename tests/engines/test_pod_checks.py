"""The decisions about a pod that need no cluster."""

import copy

import pytest

from hermes_sandboxed_acp.config.kubernetes import Kubernetes
from hermes_sandboxed_acp.engines.kubernetes import manifest, policies
from hermes_sandboxed_acp.errors import StartError

LABELS = {"acp-sandbox.network": "none"}
DENY_ALL = {"podSelector": {"matchLabels": LABELS}, "policyTypes": ["Ingress", "Egress"]}
ALLOW = {"policyTypes": ["Egress"], "egress": [{}]}


def expression(operator, **rest):
    return {
        "podSelector": {
            "matchExpressions": [{"key": "acp-sandbox.network", "operator": operator, **rest}]
        }
    }


@pytest.mark.parametrize(
    ("specs", "closed"),
    [
        ([DENY_ALL], True),
        ([], False),
        ([DENY_ALL | {"policyTypes": ["Ingress"]}], False),
        ([DENY_ALL | {"podSelector": {"matchLabels": {"other": "x"}}}], False),
        ([DENY_ALL, ALLOW | {"podSelector": {}}], False),
        ([DENY_ALL, ALLOW | expression("Exists")], False),
        ([DENY_ALL, ALLOW | expression("In", values=["none"])], False),
        ([DENY_ALL, ALLOW | expression("NotIn", values=["none"])], True),
        ([DENY_ALL, ALLOW | expression("DoesNotExist")], True),
    ],
)
def test_network_policies_add_up(specs, closed):
    assert (
        policies.gap([{"metadata": {"name": "p"}, "spec": spec} for spec in specs], LABELS) is None
    ) == closed


@pytest.mark.parametrize(
    "mutate",
    [
        lambda spec: spec.update(shareProcessNamespace=True),
        lambda spec: spec["containers"].append({"name": "mesh"}),
        lambda spec: spec["initContainers"].append({"name": "mesh", "restartPolicy": "Always"}),
        lambda spec: spec["containers"][0]["volumeMounts"].append(
            {"mountPath": "/var/run/secrets/cloud"}
        ),
        lambda spec: spec["containers"][0]["securityContext"].update(runAsUser=0),
        lambda spec: spec["containers"][0].update(envFrom=[{"secretRef": {"name": "s"}}]),
    ],
)
def test_a_pod_that_a_webhook_has_weakened_is_refused(target, mutate):
    asked = manifest.sandbox_pod(
        "acp-sandbox-x", target.spec("cat"), Kubernetes(), 60, cut_off=True
    )
    admitted = copy.deepcopy(asked)
    manifest.check_admitted(asked, admitted)
    mutate(admitted["spec"])
    with pytest.raises(StartError, match="webhook"):
        manifest.check_admitted(asked, admitted)
