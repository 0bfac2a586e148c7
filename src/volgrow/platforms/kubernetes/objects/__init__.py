"""Kubernetes' objects in two tiers, the sidecar's and the full one, and what follows from one alone."""
