"""The Kubernetes sidecar that replaces external-resizer."""
