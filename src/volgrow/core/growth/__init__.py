"""The growth policy: when a volume should grow, and by how much. Kubernetes and the host run the same one."""
