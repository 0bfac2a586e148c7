"""What a volume's owner has chosen for autoscaling, and its budget of changes. Platforms read and store these."""
