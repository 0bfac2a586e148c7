"""Nomad volume files."""
