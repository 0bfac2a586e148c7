"""From a target to its platform."""
