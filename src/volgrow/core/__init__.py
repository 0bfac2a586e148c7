"""No I/O: sizes, the expansion state machine, the shared view of a volume, and errors."""
