# Required: the image that you built from volgrow's Dockerfile, with its tag.
image: ""
imagePullSecrets: []

# One replica works, and the others stand by.
replicas: 1

# Read statistics from this Prometheus instead of the kubelets. The role then has no nodes/proxy.
prometheusUrl: ""

# Annotate a claim's pods so that the kubelet grows the filesystem at once. Without it the role cannot patch pods.
wakeKubelet: true

# More flags for `volgrow autoscale`, such as --dry-run, --interval=30s or --budget=4/24h.
extraArgs: []

resources:
  requests:
    cpu: 10m
    memory: 128Mi

podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
