"""Plumbing that several parts share: logs, signals, HTTP, and two kernel interfaces."""
