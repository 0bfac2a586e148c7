"""The parts of `rebind` and `migrate`, which both replace a PVC by another of its name."""
