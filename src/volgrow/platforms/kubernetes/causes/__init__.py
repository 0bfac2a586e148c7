"""The causes that only Kubernetes has, and its rules and remedies for the shared ones."""
