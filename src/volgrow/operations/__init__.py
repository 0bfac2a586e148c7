"""What the commands do, written once for every platform."""
