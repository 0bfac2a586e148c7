"""Procedures on one PVC. Each is a module whose `from_record` gives `abort` its steps."""
