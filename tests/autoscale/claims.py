"""Claims and pods in the states that the autoscaler and the monitor must meet. The tests play the resizer."""

from datetime import UTC, datetime, timedelta

RECORD = "volgrow.io/growth-record"
ENOSPC = "PANIC: could not write to file: No space left on device"
_CONTAINER = {"name": "main", "image": "x", "imageID": "", "ready": False, "restartCount": 5}


def annotated(**values):
    return {"annotations": {f"volgrow.io/{name.replace('_', '-')}": value for name, value in values.items()}}


def limited(namespace, name="data", limit="100Gi", **values):
    return namespace.bound_claim(name, "10Gi", metadata=annotated(limit=limit, **values))


def request_of(namespace, claim):
    return namespace.admin.get(claim)["spec"]["resources"]["requests"]["storage"]


def finish(namespace, claim):
    size = request_of(namespace, claim)
    namespace.admin.patch(namespace.volume_of(claim), {"spec": {"capacity": {"storage": size}}})
    namespace.admin.patch_status(claim, {"capacity": {"storage": size}})


def backdate(namespace, claim, minutes):
    """Make every write to the claim so far look that old."""
    long_ago = f"{datetime.now(UTC) - timedelta(minutes=minutes):%Y-%m-%dT%H:%M:%SZ}"
    writers = [writer | {"time": long_ago} for writer in namespace.admin.get(claim)["metadata"]["managedFields"]]
    # The server drops a write that changes nothing but these times.
    writers = [writer | {"manager": "earlier"} for writer in writers]
    namespace.admin.patch(claim, {"metadata": {"managedFields": writers}})


def messages(namespace, claim, reason):
    return [event["message"] for event in namespace.events(claim) if event["reason"] == reason]


def _ended(message, exit_code, in_seconds):
    at = f"{datetime.now(UTC) + timedelta(seconds=in_seconds):%Y-%m-%dT%H:%M:%SZ}"
    return {"terminated": {"exitCode": exit_code, "reason": "Error", "message": message, "finishedAt": at}}


def crash(namespace, pod, message=ENOSPC, *, in_seconds=5):
    """Its container has ended with those words, by default later than anything that has happened so far."""
    states = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": _ended(message, 1, in_seconds)}
    namespace.admin.patch_status(pod, {"containerStatuses": [_CONTAINER | states]})


def end(namespace, pod, message=ENOSPC, *, exit_code=1, in_seconds=5):
    """As a Job's pod ends."""
    status = _CONTAINER | {"state": _ended(message, exit_code, in_seconds)}
    namespace.admin.patch_status(pod, {"phase": "Failed" if exit_code else "Succeeded", "containerStatuses": [status]})


def refuse(namespace, claim, size):
    """As a resizer leaves a request that the driver called out of range."""
    error = {"type": "ControllerResizeError", "status": "True", "message": "rpc error: code = OutOfRange desc = no"}
    failed = {"allocatedResourceStatuses": {"storage": "ControllerResizeInfeasible"}, "conditions": [error]}
    namespace.request_size(claim, size)
    return namespace.admin.patch_status(claim, failed | {"allocatedResources": {"storage": size}})
