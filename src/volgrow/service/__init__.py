"""Plumbing that several parts share: logs, signals, HTTP and TLS."""
