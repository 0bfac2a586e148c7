"""Plan, confirm and follow a change, on any platform."""
