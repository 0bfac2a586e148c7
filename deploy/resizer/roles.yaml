# What the resizer may do. An account that served external-resizer already has all it needs, except for waking.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: volgrow-resizer
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattributesclasses]
    verbs: [list, watch]
---
# For --leader-election. Bind it with a RoleBinding, in the driver's namespace only.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: volgrow-resizer-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
# For volumes that name an expansion secret. Bind it with a RoleBinding, in the secret's namespace only.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: volgrow-resizer-secrets
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
# For --wake-kubelet.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: volgrow-resizer-wake
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
