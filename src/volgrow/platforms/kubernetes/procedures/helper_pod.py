"""Our own short-lived pods. Each has a fixed name, so a later run finds it, and a deadline, so it ends by itself."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from volgrow.core.errors import BadInput, Refused
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.rbac import permissions
from volgrow.kube.resources import NAMESPACES, Json
from volgrow.platforms.kubernetes.objects.full import PODS, ContainerStatus, DetailedPod
from volgrow.platforms.kubernetes.procedures.controllers import controllers_of
from volgrow.platforms.kubernetes.procedures.pods import HELPER_LABEL, Waiting, until_clear

HELPER_PERMISSIONS = permissions("get create delete", PODS)
HELPER_CONTAINER = "helper"
_NOBODY = 65534
_USER_RANGE = "openshift.io/sa.scc.uid-range"
_CORDON = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}
# The first that is admitted is used. rsync's memory grows with the number of files, so limits come only if they must.
_REQUESTS = {"cpu": "10m", "memory": "64Mi"}
_RESOURCES: tuple[Json, ...] = (
    {"requests": _REQUESTS},
    {"requests": _REQUESTS, "limits": {"cpu": "1", "memory": "1Gi"}},
    {},  # a LimitRange's defaults
    {"limits": {"cpu": "250m", "memory": "256Mi"}},
)
_OVERRIDES_HINT = "--pod-overrides FILE changes its resources, labels and the like"
# What the safety of the data rests on.
_FIXED_FIELDS = frozenset(
    [
        "volumes",
        "volumeMounts",
        "volumeDevices",
        "initContainers",
        "restartPolicy",
        "nodeName",
        "image",
        "command",
        "args",
        "readinessProbe",
        "terminationMessagePath",
    ]
)
_OneContainer = Annotated[list[Json], msgspec.Meta(min_length=1, max_length=1)]
# A pod's name is also its host name, which has 63 characters at most.
_READABLE_LENGTH = 30


def helper_name(job: str, pvc_name: str) -> str:
    readable = pvc_name[:_READABLE_LENGTH].replace(".", "-")
    return f"volgrow-{job}-{readable}-{hashlib.sha256(pvc_name.encode()).hexdigest()[:8]}"


@dataclass(frozen=True, slots=True)
class PodPlacement:
    """What a helper takes from the workload's pod or its template, so that it can run wherever that does."""

    node: str = ""  # where the workload runs
    last_node: str = ""  # where it ran. That one may be drained or removed by now, so it is only preferred
    tolerations: Sequence[Json] = ()
    pull_secrets: Sequence[Json] = ()
    node_selector: Json = field(default_factory=dict)
    node_affinity: Json = field(default_factory=dict)
    selinux: Json = field(default_factory=dict)  # with another label, its mount would lock the workload out

    @classmethod
    def of(cls, spec: Json, claim: str, node: str = "") -> "PodPlacement":
        return cls(
            node=node,
            tolerations=spec.get("tolerations", ()),
            pull_secrets=spec.get("imagePullSecrets", ()),
            node_selector=spec.get("nodeSelector", {}),
            node_affinity=spec.get("affinity", {}).get("nodeAffinity", {}),
            selinux=_selinux_of(spec, claim),
        )

    @property
    def spec(self) -> Json:
        """With `nodeName` instead, a PVC that waits for its first consumer would never be bound."""
        spec: Json = {"imagePullSecrets": self.pull_secrets, "securityContext": self.selinux}
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [self.node or self.last_node]}]}
        affinity = self.node_affinity
        if self.node:
            affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        elif self.last_node:
            affinity = affinity | {
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]
            }
        return spec | {
            "tolerations": [*self.tolerations, *([_CORDON] if self.node or self.last_node else [])],
            "nodeSelector": {} if self.node else self.node_selector,
            "affinity": {"nodeAffinity": affinity},
        }


def _selinux_of(spec: Json, claim: str) -> Json:
    """The fields of a pod's securityContext that give it the label under which this pod uses the claim."""
    own, named = spec.get("securityContext", {}), spec.get("volumes", ())
    volumes = {each["name"] for each in named if each.get("persistentVolumeClaim", {}).get("claimName") == claim}
    labels = [
        container.get("securityContext", {}).get("seLinuxOptions") or own.get("seLinuxOptions")
        for container in (*spec["containers"], *spec.get("initContainers", ()))
        if any(mount["name"] in volumes for mount in container.get("volumeMounts", ()))
    ]
    label = labels[0] if labels else own.get("seLinuxOptions")
    return {"seLinuxOptions": label, "seLinuxChangePolicy": own.get("seLinuxChangePolicy")}


async def placement_of(
    client: ApiClient, namespace: str, claim: str, pods: Sequence[DetailedPod]
) -> PodPlacement | None:
    for pod in sorted(pods, key=lambda each: (each.has_ended or not each.spec.node_name, each.is_leaving)):
        if found := await client.find(PODS.read_as(Json), pod.name, namespace):
            return PodPlacement.of(found["spec"], claim, "" if pod.has_ended else pod.spec.node_name)
    return None


async def placement_in_template(client: ApiClient, namespace: str, claim: str) -> PodPlacement | None:
    """For a workload that is scaled to 0, or between its runs."""
    owners = await controllers_of(client, namespace, claim)
    return PodPlacement.of(owners[0].spec.template["spec"], claim) if owners else None


def _merged(base: object, changes: object) -> Any:
    """As a JSON merge patch, except that a list is added to."""
    if isinstance(base, list | tuple) and isinstance(changes, list):
        return [*base, *changes]
    if not isinstance(changes, dict):
        return changes
    base = base if isinstance(base, dict) else {}
    result = base | {key: _merged(base.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in result.items() if value is not None}


class _OverriddenMetadata(msgspec.Struct, forbid_unknown_fields=True):
    labels: dict[str, str | None] = {}
    annotations: dict[str, str | None] = {}


class _Overrides(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    api_version: Literal["v1"] = "v1"
    kind: Literal["Pod"] = "Pod"
    metadata: _OverriddenMetadata = msgspec.field(default_factory=_OverriddenMetadata)
    spec: Json = {}


@dataclass(frozen=True, slots=True)
class PodSettings:
    """What the user chooses of our pods."""

    image: str = ""
    pod: Json = field(default_factory=dict)
    container: Json = field(default_factory=dict)

    @classmethod
    def read(cls, image: str | None, overrides_path: str | None) -> "PodSettings":
        if overrides_path is None:
            return cls(image or "")
        from volgrow.kube.plain_yaml import read_first_document

        document = read_first_document(Path(overrides_path), "file of pod overrides", typed=True)
        try:
            given = msgspec.convert(msgspec.to_builtins(document), _Overrides)
            [container] = msgspec.convert(given.spec.pop("containers", [{}]), _OneContainer)
        except (msgspec.ValidationError, TypeError) as error:
            raise BadInput(f"{overrides_path} is not a part of a Pod with one container: {error}") from error
        container.pop("name", None)
        fixed = [*sorted(_FIXED_FIELDS & {*given.spec, *container}), *({HELPER_LABEL} & given.metadata.labels.keys())]
        if fixed:
            raise BadInput(f"{overrides_path} sets {fixed[0]}, which only volgrow can choose for its pods")
        return cls(image or "", {"metadata": msgspec.to_builtins(given.metadata), "spec": given.spec}, container)


def helper_manifest(
    name: str,
    settings: PodSettings,
    place: PodPlacement,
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
        "name": HELPER_CONTAINER,
        "image": settings.image,
        "command": list(command),
        list_name: [{"name": volume, path_name: path} for volume, path in paths.items()],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"], "add": list(root_with or ())},
        },
    }
    manifest = {
        "metadata": {
            "name": name,
            "labels": {HELPER_LABEL: "true", "sidecar.istio.io/inject": "false"},
            "annotations": {
                "linkerd.io/inject": "disabled",
                "karpenter.sh/do-not-disrupt": "true",
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
            },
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
            "containers": [_merged(container, settings.container)],
            "volumes": [
                {"name": volume, "persistentVolumeClaim": {"claimName": mounts[path]}} for volume, path in paths.items()
            ],
        },
    }
    built: Json = _merged(_merged(manifest, {"spec": place.spec}), settings.pod)
    return built


async def _assigns_users(client: ApiClient, namespace: str) -> bool:
    try:
        return _USER_RANGE in (await client.get(NAMESPACES, namespace)).metadata.annotations
    except ApiError as error:
        if not error.missing_permission:
            raise
        return False


async def _admit(client: ApiClient, namespace: str, manifest: Json) -> None:
    try:
        admitted = await client.create(PODS.read_as(Json), manifest, namespace, dry_run=True)
    except ApiError as error:
        if error.is_transient:
            raise
        if error.is_conflict:  # an earlier run's pod has the name, which is found only after admission
            return
        raise Refused(f"namespace {namespace} does not admit the helper pod: {error}. {_OVERRIDES_HINT}") from error
    if admitted["spec"].get("securityContext", {}).get("fsGroup") is not None:
        raise Refused("admission gives the helper pod an fsGroup, which would rewrite every file's group")


async def dry_run_helper(client: ApiClient, namespace: str, manifest: Json) -> Json:
    """The manifest with a user and resources that admission takes. Raises if there are none, or it would do harm."""
    if manifest["spec"].get("securityContext", {}).get("runAsUser") == _NOBODY and await _assigns_users(
        client, namespace
    ):
        manifest = _merged(manifest, {"spec": {"securityContext": {"runAsUser": None, "runAsGroup": None}}})
    [container], refusals = manifest["spec"]["containers"], []
    for resources in [container["resources"]] if "resources" in container else _RESOURCES:
        candidate = manifest | {"spec": manifest["spec"] | {"containers": [container | {"resources": resources}]}}
        try:
            await _admit(client, namespace, candidate)
            return candidate
        except Refused as error:
            refusals.append(error)
    raise next((each for each in refusals if "must specify" not in str(each)), refusals[0])


def helper_status(pod: DetailedPod) -> ContainerStatus:
    """A container that a webhook has added may outlive ours, so the pod's phase says little."""
    return next((each for each in pod.status.container_statuses if each.name == HELPER_CONTAINER), ContainerStatus())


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
    # A resumed run has no plan, and a plan may be hours old.
    return await client.create(PODS, await dry_run_helper(client, namespace, manifest), namespace)
