"""Reading and growing PVCs on a live cluster."""
