"""Everything about PVCs, PVs and StatefulSets."""
