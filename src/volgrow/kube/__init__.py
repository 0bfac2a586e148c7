"""A Kubernetes API client, informer, work queue and Lease. It knows nothing of volumes."""
