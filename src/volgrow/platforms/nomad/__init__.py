"""Nomad's HTTP API, and its volumes as a platform."""
