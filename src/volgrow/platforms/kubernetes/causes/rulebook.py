"""Kubernetes' table of causes, and its ways out of the shared ones."""

from volgrow.diagnosis.rulebook import Rulebook
from volgrow.platforms.kubernetes.causes import controller, node
from volgrow.platforms.kubernetes.causes.controller import IDLE_CAUSES, IDLE_RULES, REFUSED_CAUSES
from volgrow.platforms.kubernetes.causes.placeholders import PvcWording
from volgrow.platforms.kubernetes.causes.settled import (
    CRASH_CAUSES,
    CRASH_RULES,
    FINISHED_CAUSES,
    FINISHED_RULES,
    PROCEDURE_CAUSES,
    STATEFULSET_CAUSES,
)
from volgrow.platforms.kubernetes.causes.situation import PvcSituation

REMEDIES = {
    "resizer-down": (
        "Find out why it stopped. If it ran out of memory, raise its limit; with a driver that grows volumes online, "
        "--handle-volume-inuse-error=false spares it a cache of every pod:\n  {resizer_log}"
    ),
    "no-resizer": (
        "If {driver} can expand volumes, run a resizer beside its controller; if one runs, its log may name a missing "
        "permission. If it cannot, `volgrow migrate` copies the data to a larger volume. To look for the resizer:\n"
        "  {resizer_log}"
    ),
    "shrink-refused": (
        "Ask for more than {capacity}. {update_manifest} To use less space, `volgrow migrate` "
        "moves the data to a smaller volume under the same name."
    ),
    "volume-not-expandable": "{move_to_larger}",
    "needs-attachment": "Start the workload, or any pod that mounts {name}. {then_retry}",
    "backend-timeout": (
        "Wait. If it persists, check the driver and its backend, and raise the resizer's --timeout:\n  {driver_log}"
    ),
    "retry-backoff": (
        "Wait for the next attempt, at most {backoff} away. Keep the workload stopped if it had to be:\n  {watch}"
    ),
    "expand-secret-missing": "{supply_expand_secret}",
    "offline-only": "{grow_detached}",
    "size-over-limit": "{lower}{or_withdraw}",
    "volume-not-found": (
        "Delete nothing; asking for less does not help. Look for this handle in the backend, with the driver's own "
        "credentials:\n  {kubectl} get pv {volume} -o jsonpath='{{.spec.csi.volumeHandle}}'"
    ),
    "controller-error": "The log of {driver} should say more:\n  {driver_log}\n{then_retry}",
    "filesystem-errors": (
        "Keep the pod running: a new one may fail to mount the volume. The kernel's log on {node_in_words} tells the "
        "two "
        "apart. For errors, plan downtime: take a snapshot, unmount, run e2fsck -f on the device, and mount again."
    ),
    "node-expansion-unsupported": (
        "Keep the pod running: a new one cannot mount the volume until this is fixed. Upgrade or reconfigure {driver} "
        "so that its node plugin can expand, and the kubelet finishes. To reach its log on that node:\n  {driver_log}"
    ),
    "node-secret-missing": (
        "For new volumes, set csi.storage.k8s.io/node-expand-secret-name and -namespace in the StorageClass. For this "
        "one, some drivers only reopen it at the new size when its pods stop and start. This does that:\n  {offline}"
    ),
    "node-tool-missing": (
        "Keep the pod running: until this is fixed a new one cannot mount the volume. Upgrade {driver}, or install the "
        "program where it looks for it, and the kubelet finishes. To reach its log on that node:\n  {driver_log}"
    ),
    "device-missing": (
        "Keep the pod running: a new one may fail to mount the volume. Repair the path that the error names on "
        "{node_in_words}; the kubelet keeps trying. To reach the driver's log there:\n  {driver_log}"
    ),
    "read-only-mount": "Run a pod that mounts {name} without readOnly, once.",
    "node-offline-only": "This stops the pods that use it, and starts them again; the new mount grows it:\n  {offline}",
    "node-driver-error": (
        "Keep the pod running: until this is fixed a new one cannot mount the volume. The kubelet keeps trying. If "
        "the disk is smaller than expected, rescan it on the node, or grow it in the backend to the PV's size. The "
        "log of {driver} on that node should say more:\n  {driver_log}"
    ),
    "waiting-for-pod": (
        "Start the workload, or any pod that mounts {name}. A spare claim can stay like this. An operator that waits "
        "for the resize before it starts the pod will wait for ever. This finishes the resize with a short-lived "
        "pod:\n  {finish}"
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

RULEBOOK = Rulebook(
    PvcSituation,
    PvcWording,
    causes=(
        *PROCEDURE_CAUSES,
        *FINISHED_CAUSES,
        *REFUSED_CAUSES,
        *IDLE_CAUSES,
        *controller.CONTROLLER_CAUSES,
        *node.NODE_CAUSES,
        *CRASH_CAUSES,
        *STATEFULSET_CAUSES,
    ),
    remedies=REMEDIES,
    rules=IDLE_RULES | controller.CONTROLLER_RULES | node.NODE_RULES | FINISHED_RULES | CRASH_RULES,
)
