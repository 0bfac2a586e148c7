"""Readers of what people paste: `kubectl describe`, tables, events, log lines and bare errors."""
