"""PVCs from the output of kubectl get."""
