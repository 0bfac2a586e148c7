"""Kubernetes plumbing, and claims as a platform."""
