"""Sizes that are declared below the real one: in the cluster, and in a checkout of its repository."""
