"""PVCs for the autoscaler and the monitor."""
