# Rendered from charts/hamipy by `make manifests`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hamipy
  namespace: hamipy
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hamipy
rules:
  # Pods' names, and the labels that set a mode.
  - apiGroups: [""]
    resources: [pods, namespaces, nodes]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  # Whether a pod of ours that is stopping will be replaced.
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [hamipy]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hamipy
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hamipy
subjects:
  - kind: ServiceAccount
    name: hamipy
    namespace: hamipy
