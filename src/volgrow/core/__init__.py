"""Decisions without I/O: sizes, the expansion state machine, diagnosis and growth policy."""
