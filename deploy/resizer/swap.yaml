# Replaces external-resizer in a driver's Deployment or StatefulSet, and keeps its arguments, mounts and account:
#   kubectl -n NAMESPACE patch deployment/NAME --patch-file deploy/resizer/swap.yaml
spec:
  template:
    spec:
      containers:
        - name: csi-resizer # Must be the existing container's name, or a second one is added.
          image: registry.example.com/volgrow:0.2.0
