apiVersion: v1
kind: ServiceAccount
metadata:
  name: rackjoin
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rackjoin
rules:
  # To refuse a machine that is one of the management cluster's own nodes.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rackjoin
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rackjoin}
subjects:
  - {kind: ServiceAccount, name: rackjoin}
