"""Growing volumes before they fill: the I/O around the growth policy in `volgrow.core.growth`."""
