apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "volgrow.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "volgrow.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "volgrow.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      {{- range list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if get $.Values . }}
      {{ . }}: {{ get $.Values . | toJson }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: autoscale
          image: {{ required "set image to the one that you built from volgrow's Dockerfile" .Values.image | quote }}
          command: [volgrow]
          args:
            - autoscale
            - pvc
            - --all-namespaces
            - --leader-election
            - --http-endpoint=:8080
            {{- with .Values.prometheusUrl }}
            - {{ printf "--prometheus-url=%s" . | quote }}
            {{- end }}
            {{- if not .Values.wakeKubelet }}
            - --no-wake
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 30
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
