"""The PVCs behind the object that an alert names: a pod, a Deployment or a PV."""
