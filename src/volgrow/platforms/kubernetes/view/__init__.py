"""Objects in, a view out. Nothing here does I/O."""
