# A namespace for sandboxes, and the least that their owner needs in it.
apiVersion: v1
kind: Namespace
metadata:
  name: acp-sandbox
  labels:
    # The init container needs NET_ADMIN, which `baseline` forbids. This level also lets whoever may create pods
    # here create privileged ones, so the admission policy below takes everything else away again.
    pod-security.kubernetes.io/enforce: privileged
    acp-sandbox.admission: enforce
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: owner
  namespace: acp-sandbox
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: owner
  namespace: acp-sandbox
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]  # a websocket opens with GET; newer clusters ask for both
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: owner
  namespace: acp-sandbox
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: owner}
subjects:  # add the account of your CI jobs here
  - {kind: ServiceAccount, name: owner, namespace: acp-sandbox}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: acp-sandbox
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
  validations:
    - message: a sandbox shares no namespace or port with the node
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) &&
        !object.spec.?hostIPC.orValue(false) && variables.containers.all(c, !has(c.ports))
    - message: a sandbox mounts only emptyDir volumes
      expression: object.spec.?volumes.orValue([]).all(v, has(v.emptyDir))
    - message: a sandbox reads no secret into its environment
      expression: variables.containers.all(c, !has(c.envFrom) && c.?env.orValue([]).all(e, !has(e.valueFrom)))
    - message: a sandbox's containers drop all capabilities and gain no privileges
      expression: >-
        variables.containers.all(c, !c.securityContext.?privileged.orValue(false) &&
        !c.securityContext.allowPrivilegeEscalation && c.securityContext.capabilities.drop == ['ALL'])
    - message: a sandbox keeps the runtime's own confinement
      expression: >-
        object.spec.securityContext.seccompProfile.type == 'RuntimeDefault' &&
        !has(object.spec.securityContext.seLinuxOptions) && !has(object.spec.securityContext.appArmorProfile) &&
        variables.containers.all(c, !has(c.securityContext.seccompProfile) && !has(c.securityContext.procMount) &&
        !has(c.securityContext.seLinuxOptions) && !has(c.securityContext.appArmorProfile))
    - message: only the init container may have NET_ADMIN and CHOWN
      expression: >-
        object.spec.containers.all(c, !has(c.securityContext.capabilities.add)) &&
        variables.containers.all(c, c.securityContext.capabilities.?add.orValue([]).all(a, a in ['NET_ADMIN', 'CHOWN']))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: acp-sandbox
spec:
  policyName: acp-sandbox
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {acp-sandbox.admission: enforce}
