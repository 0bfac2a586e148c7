{{- if .Values.monitor.enabled }}
{{- $name := printf "%s-monitor" (include "volgrow.name" .) }}
{{- $namespace := quote .Release.Namespace }}
{{- $labels := include "volgrow.monitorLabels" . }}
{{ include "volgrow.deployment" (dict "root" . "name" $name "labels" $labels "container" "monitor" "replicas" 1 "args" .Values.monitor.extraArgs) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote $name }}
  namespace: {{ $namespace }}
  labels: {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $name }}
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes, pods, events, nodes]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  # To tell what is unused or oversized.
  - apiGroups: [""]
    resources: [namespaces, limitranges, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, daemonsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list, watch]
  {{- if .Values.monitor.readProcedures }}
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.readLogs }}
  # To see that a crashing container ran out of space.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  {{- end }}
  {{- if and .Values.monitor.kubeletStatistics (not .Values.prometheusUrl) }}
  - apiGroups: [""]
    resources: [nodes/proxy]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $name }}
  labels: {{- $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ quote $name }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $name }}
    namespace: {{ $namespace }}
{{- end }}
