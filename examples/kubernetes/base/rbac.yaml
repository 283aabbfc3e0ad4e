apiVersion: v1
kind: ServiceAccount
metadata:
  name: hamipy
---
# Only for names in the metrics. Without it, slices are labelled by UID.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hamipy
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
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
