"""The ways out of the shared causes, on Kubernetes."""

REMEDIES = {
    "resizer-down": (
        "Find out why it stopped. If it ran out of memory, raise its limit; with a driver that grows volumes online, "
        "--handle-volume-inuse-error=false spares it a cache of every pod:\n  {driver_log}"
    ),
    "no-resizer": (
        "If {driver} can expand volumes, run a resizer beside its controller; if one runs, its log may name a missing "
        "permission. Otherwise copy the data to a larger claim. To look for it:\n  {driver_log}"
    ),
    "backend-timeout": (
        "Wait. If it persists, check the driver and its backend, and raise the resizer's --timeout:\n  {driver_log}"
    ),
    "retry-backoff": (
        "Wait for the next attempt, at most five minutes away. Keep the workload stopped if it had to be:\n  {watch}"
    ),
    "expand-secret-missing": "{supply_expand_secret}",
    "offline-only": "{release_disk} Start the workload once the backend shows the new size:\n  {watch}",
    "volume-not-found": (
        "Delete nothing; asking for less does not help. Look for this handle in the backend, with the driver's own "
        "credentials:\n  {kubectl} get pv {volume} -o jsonpath='{{.spec.csi.volumeHandle}}'"
    ),
    "controller-error": "The log of {driver} should say more:\n  {driver_log}\n{then_retry}",
    "filesystem-errors": (
        "Keep the pod running: a new one may fail to mount the volume. The kernel's log on {node} tells the two "
        "apart. For errors, plan downtime: take a snapshot, unmount, run e2fsck -f on the device, and mount again."
    ),
    "node-expansion-unsupported": (
        "Keep the pod running: a new one cannot mount the volume until this is fixed. Upgrade or reconfigure {driver} "
        "so that its node plugin can expand, and the kubelet finishes. To find the plugin's pod:\n  {driver_log}"
    ),
    "node-secret-missing": (
        "Stop everything that uses the volume ({users}) and start it again, which reopens it at the new size. For new "
        "volumes, set csi.storage.k8s.io/node-expand-secret-name and -namespace in class {storage_class}."
    ),
    "read-only-mount": "Run a pod that mounts {name} without readOnly, once.",
    "node-offline-only": (
        "Stop every pod that uses the volume ({users}), wait until they have gone, and start them again. The next "
        "mount grows it."
    ),
    "node-driver-error": (
        "Keep the pod running: until this is fixed a new one cannot mount the volume. The kubelet keeps trying. The "
        "log of {driver}'s pod on the node should say more:\n  {driver_log}"
    ),
    "waiting-for-pod": (
        "Start the workload, or any pod that mounts {name}. A spare claim can stay like this. An operator that waits "
        "for the resize before it starts the pod will wait for ever. To follow it:\n  {watch}"
    ),
    "node-expansion-running": (
        "Wait, and leave the pod running, whatever the claim's condition says. The kubelet notices within about 90 "
        "seconds, and terabytes take longer. To wake it now:\n  {fix}"
    ),
    "limit-reached": (
        "Free some space, or raise the limit. The lowest one on the claim, its StatefulSet, its namespace and its "
        "class applies."
    ),
}
