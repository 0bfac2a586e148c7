"""`waste`: the volumes that are too large, unused or left over."""
