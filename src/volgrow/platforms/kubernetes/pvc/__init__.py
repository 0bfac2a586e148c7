"""PVCs as volumes: their views, requests for growth, statistics and the safe repairs."""
