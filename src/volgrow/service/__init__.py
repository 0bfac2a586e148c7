"""What the long-running commands share: logs, metrics and the health route."""
