"""Claims as volumes: their views from a cluster or a dump, requests for growth, and the safe repairs."""
