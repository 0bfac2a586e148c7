"""Plumbing that several parts share: logs, signals, HTTP, TLS, and two kernel interfaces."""
