{{- if .Values.autoscale.enabled }}
{{- $args := concat (list "--leader-election") (ternary (list) (list "--no-wake") .Values.wakeKubelet) .Values.extraArgs }}
{{- $labels := include "volgrow.labels" . }}
{{ include "volgrow.deployment" (dict "root" . "name" (include "volgrow.name" .) "labels" $labels "container" "autoscale" "replicas" .Values.replicas "args" $args) }}
{{- else if not .Values.monitor.enabled }}
{{- fail "there is nothing to install; set autoscale.enabled or monitor.enabled" }}
{{- end }}
