"""The record of this machine's volumes, and the reconciler that acts on it."""
