"""Readers of what people paste from a cluster: YAML, JSON, `kubectl describe`, tables, events and errors."""
