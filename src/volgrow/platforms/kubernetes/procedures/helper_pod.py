"""Our own short-lived pods. Each has a fixed name, so a later run finds it, and a deadline, so it ends by itself."""

import hashlib
from collections.abc import Mapping, Sequence

from volgrow.core.errors import Refused
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.rbac import permissions
from volgrow.kube.resources import Json
from volgrow.platforms.kubernetes.objects.full import PODS, DetailedPod
from volgrow.platforms.kubernetes.procedures.pods import HELPER_LABEL, Waiting, until_clear

HELPER_PERMISSIONS = permissions("get create delete", PODS)
_NOBODY = 65534
# A pod's name is also its host name, which has 63 characters at most.
_READABLE_LENGTH = 30


def helper_name(job: str, pvc_name: str) -> str:
    readable = pvc_name[:_READABLE_LENGTH].replace(".", "-")
    return f"volgrow-{job}-{readable}-{hashlib.sha256(pvc_name.encode()).hexdigest()[:8]}"


def helper_manifest(
    name: str,
    image: str,
    command: Sequence[str],
    mounts: Mapping[str, str],
    seconds: int,
    *,
    root_with: Sequence[str] | None = None,
    is_block: bool = False,
) -> Json:
    """`mounts` maps a path to a PVC. Pod Security `restricted` admits it, unless it is root with some capabilities.

    It has no `fsGroup`, which would rewrite the group and mode of every file.
    """
    paths = {f"volume-{number}": path for number, path in enumerate(mounts)}
    list_name, path_name = ("volumeDevices", "devicePath") if is_block else ("volumeMounts", "mountPath")
    user = _NOBODY if root_with is None else 0
    container = {
        "name": "helper",
        "image": image,
        "command": list(command),
        list_name: [{"name": volume, path_name: path} for volume, path in paths.items()],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"], "add": list(root_with or ())},
        },
    }
    return {
        "metadata": {
            "name": name,
            "labels": {HELPER_LABEL: "true", "sidecar.istio.io/inject": "false"},
            # A mesh's sidecar would keep the pod from ever completing.
            "annotations": {"linkerd.io/inject": "disabled"},
        },
        "spec": {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": seconds,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsUser": user,
                "runAsGroup": user,
                "runAsNonRoot": user != 0,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "volumes": [
                {"name": volume, "persistentVolumeClaim": {"claimName": mounts[path]}} for volume, path in paths.items()
            ],
        },
    }


async def dry_run_helper(client: ApiClient, namespace: str, manifest: Json) -> Json | None:
    """Raises unless admission takes the pod, and leaves it harmless. Returns what it became, or None if it exists."""
    try:
        admitted = await client.create(PODS.read_as(Json), manifest, namespace, dry_run=True)
    except ApiError as error:
        if error.is_transient:
            raise
        if not error.is_conflict:
            raise Refused(f"namespace {namespace} does not admit the helper pod: {error}") from error
        return None
    if admitted["spec"].get("securityContext", {}).get("fsGroup") is not None:
        raise Refused("admission gives the helper pod an fsGroup, which would rewrite every file's group")
    return admitted


async def find_helper(client: ApiClient, namespace: str, name: str) -> DetailedPod | None:
    pod = await client.find(PODS, name, namespace)
    if pod and HELPER_LABEL not in pod.metadata.labels:
        raise Refused(f"pod {name} has the name of volgrow's helper, but is someone else's; it was left alone")
    return pod


async def remove_helper(client: ApiClient, namespace: str, name: str, waiting: Waiting) -> None:
    """Returns once it has gone."""

    async def obstacle() -> str | None:
        if (pod := await find_helper(client, namespace, name)) is None:
            return None
        if not pod.is_leaving:
            await client.delete(PODS, name, namespace, uid=pod.metadata.uid)
        return f"pod {name} to go"

    await until_clear(obstacle, waiting)


async def start_helper(client: ApiClient, namespace: str, manifest: Json, waiting: Waiting) -> DetailedPod:
    """Replaces any that an earlier run left, since nothing shows that it is the pod that we would make."""
    await remove_helper(client, namespace, manifest["metadata"]["name"], waiting)
    await dry_run_helper(client, namespace, manifest)  # a resumed run has no plan, and a plan may be hours old
    return await client.create(PODS, manifest, namespace)
