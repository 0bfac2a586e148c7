"""Grow CSI volumes safely on Kubernetes, Nomad and one Linux host."""

__version__ = "0.1.0"
