# For a cluster that allows no NET_ADMIN. Needs `kubernetes.accept_weaker_isolation: true` and a network plugin that
# enforces NetworkPolicy. No policy keeps a pod from its own node, so prefer sandboxes.yaml.
apiVersion: v1
kind: Namespace
metadata:
  name: acp-sandbox-restricted
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: acp-sandbox-restricted
spec:
  podSelector:  # not every pod: the control pod, which shows that the policy is what blocks, must stay outside it
    matchLabels: {acp-sandbox.network: none}
  policyTypes: [Ingress, Egress]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: owner
  namespace: acp-sandbox-restricted
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: owner
  namespace: acp-sandbox-restricted
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: owner}
subjects:  # add the account of your CI jobs here
  - {kind: ServiceAccount, name: owner, namespace: acp-sandbox}
