"""Growing volumes before they fill: the pure decision, and the loop around it."""
