"""Decides whether a namespace's NetworkPolicies deny a pod all traffic.

This matters only under `accept_weaker_isolation`, where the pod keeps its network interface.
"""

from collections.abc import Mapping, Sequence

from .api import Json


def gap(policies: Sequence[Json], labels: Mapping[str, str]) -> str | None:
    """Why a pod with these labels would still have traffic, or None if it would have none.

    Policies add up, so one that allows anything undoes the one that denies all.
    """
    selecting = [
        policy for policy in policies if _selects(policy["spec"].get("podSelector") or {}, labels)
    ]
    for direction in ("Egress", "Ingress"):
        binding = [
            policy for policy in selecting if direction in policy["spec"].get("policyTypes", ())
        ]
        if not binding:
            return f"no NetworkPolicy denies its {direction.lower()}"
        for policy in binding:
            if policy["spec"].get(direction.lower()):
                name = policy["metadata"]["name"]
                return f"the NetworkPolicy {name} allows it some {direction.lower()}"
    return None


def _selects(selector: Json, labels: Mapping[str, str]) -> bool:
    """Kubernetes' label selector. An empty one selects every pod."""

    def holds(key: str, operator: str, values: Sequence[str] = ()) -> bool:
        listed = labels.get(key) in values
        return {
            "In": listed,
            "NotIn": not listed,
            "Exists": key in labels,
            "DoesNotExist": key not in labels,
        }[operator]

    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        holds(**expression) for expression in selector.get("matchExpressions", ())
    )
