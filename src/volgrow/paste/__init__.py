"""Text that people paste, whatever platform it came from."""
