"""A cluster's PVCs as the autoscaler's fleet, with their policies read from annotations."""
