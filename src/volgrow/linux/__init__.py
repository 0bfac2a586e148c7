"""Mounts, devices, locks and the system's own tools."""
