"""Each remedy's commands, run as printed on a real API server, and the live evidence that leads to them."""

import os
import subprocess

import pytest

from tests.platforms.kubernetes.pvc.test_explain_command import at_node_step, condition, in_state, report_on, warn
from tests.support.api_proxy import ApiProxy, page
from tests.support.isolation import CHECKOUT
from tests.support.manifests import manifest, pod_spec
from tests.support.programs import VOLGROW
from volgrow.platforms.kubernetes.objects.minimal import resizer_lease_name

pytestmark = pytest.mark.root

IN_USE = "rpc error: code = FailedPrecondition desc = the volume is attached"
EBS = {"spec": {"csi": None, "awsElasticBlockStore": {"volumeID": "vol-1"}}}


def refused(namespace, words, size="2Gi", state="ControllerResizeInProgress", **claim):
    asked = namespace.request_size(namespace.bound_claim(**claim), size)
    return in_state(namespace, asked, state, size, condition("ControllerResizeError", words))


def asked_long_ago(namespace, claim):
    """The time of a request is that of its writer's entry in managedFields."""
    claim = namespace.request_size(claim, "2Gi")
    entries = [
        entry | {"manager": "earlier", "time": "2020-01-01T00:00:00Z"} for entry in claim["metadata"]["managedFields"]
    ]
    return namespace.admin.patch(claim, {"metadata": {"managedFields": entries}})


def attach(namespace, claim):
    source = {"persistentVolumeName": claim["spec"]["volumeName"]}
    spec = {"attacher": namespace.driver, "nodeName": "dead-node", "source": source}
    namespace.create(manifest("storage.k8s.io/v1", "VolumeAttachment", namespace.name, spec=spec))


def typo(namespace):
    refused(namespace, "rpc error: code = OutOfRange desc = too large", "3Ti", "ControllerResizeInfeasible")


def already_larger(namespace):
    refused(namespace, "rpc error: code = Internal desc = size downgrade is not allowed")


def not_found(namespace):
    refused(namespace, "rpc error: code = NotFound desc = gone", state="ControllerResizeInfeasible")


def still_attached(namespace):
    attach(namespace, refused(namespace, IN_USE))


def migrated(namespace):
    asked_long_ago(namespace, namespace.bound_claim(volume=EBS))


def terminating(namespace):
    claim = namespace.bound_claim(metadata={"finalizers": ["example.com/hold"]})
    namespace.admin.request("DELETE", f"/api/v1/namespaces/{namespace.name}/persistentvolumeclaims/data")
    return claim


def modify_failed(namespace):
    status = {"modifyVolumeStatus": {"status": "Infeasible", "targetVolumeAttributesClassName": "gold"}}
    namespace.admin.patch_status(
        namespace.bound_claim(), status | {"conditions": [condition("ModifyVolumeError", "no")]}
    )


def cannot_mount(namespace):
    claim = namespace.bound_claim()
    pod = namespace.pod("app", claim, phase="Pending")
    warn(namespace, pod, "FailedAttachVolume", f'Multi-Attach error for volume "{claim["spec"]["volumeName"]}"')
    attach(namespace, claim)


def second_node_fails(namespace):
    claim = namespace.admin.patch_status(namespace.bound_claim(), {"allocatedResources": {"storage": "1Gi"}})
    namespace.pod("first", claim, node="node-a")
    second = namespace.pod("second", claim, node="node-b")
    warn(namespace, second, "VolumeResizeFailed", f'for volume "{claim["spec"]["volumeName"]}" : rescan failed')


def tool_missing(namespace):
    claim = at_node_step(namespace)
    message = f'for volume "{claim["spec"]["volumeName"]}" : resize2fs: command not found'
    warn(namespace, namespace.pod("app", claim), "VolumeResizeFailed", message)


def objects(namespace):
    claim = namespace.admin.get(f"/api/v1/namespaces/{namespace.name}/persistentvolumeclaims/data")
    return claim, namespace.volume_of(claim)


def run(namespace, command):
    path = os.pathsep.join([os.path.dirname(VOLGROW), str(CHECKOUT / ".tools" / "bin"), os.environ["PATH"]])  # noqa: PTH120
    environment = os.environ | {"KUBECONFIG": str(namespace.kubeconfig), "PATH": path}
    return subprocess.run(
        ["sh", "-c", command], env=environment, capture_output=True, text=True, check=False, timeout=120
    )


def request_is(size):
    return lambda claim, volume, printed: claim["spec"]["resources"]["requests"]["storage"] == size


def prints(text):
    return lambda claim, volume, printed: text in printed


@pytest.mark.parametrize(
    ("arrange", "cause", "has_helped"),
    [
        (typo, "size-over-limit", request_is("3Gi")),
        (already_larger, "backend-already-larger", request_is("3Gi")),
        (not_found, "volume-not-found", prints("-data")),
        (still_attached, "still-attached", prints("dead-node")),
        (
            migrated,
            "resizer-annotation-missing",
            lambda claim, *_: "ebs.csi.aws.com" in claim["metadata"]["annotations"].values(),
        ),
        (
            terminating,
            "claim-terminating",
            lambda _, volume, __: volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain",
        ),
        (modify_failed, "modify-error", prints("targetVolumeAttributesClassName: gold")),
        (cannot_mount, "pod-cannot-start", prints("app")),
        (second_node_fails, "node-driver-error", prints("second")),
        (tool_missing, "node-tool-missing", prints("app")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_the_first_command_of_a_remedy_helps_and_loses_nothing(namespace, arrange, cause, has_helped):
    arrange(namespace)
    uids = [each["metadata"]["uid"] for each in objects(namespace)]
    report = await report_on(namespace.kubeconfig)
    assert report.cause == cause
    command = next(line.strip() for line in report.findings[0].remedy.splitlines() if line.startswith("  "))
    # No resizer runs here, so a request is accepted and not finished.
    result = run(namespace, f"{command} --no-wait" if command.startswith("volgrow resize") else command)
    assert result.returncode in (0, 3), result.stderr
    assert has_helped(*objects(namespace), result.stdout)
    assert [each["metadata"]["uid"] for each in objects(namespace)] == uids


async def test_a_pod_that_has_no_node_does_not_keep_a_disk_in_use(namespace):
    namespace.pod("gated", refused(namespace, IN_USE), phase="Pending", node=None)
    assert "--offline" not in (await report_on(namespace.kubeconfig)).findings[0].remedy


def resizer_pod(namespace, *flags):
    (container,) = pod_spec()["containers"]
    containers = [container | {"name": "csi-resizer", "args": list(flags)}, container | {"name": "plugin"}]
    pod = namespace.create(manifest("v1", "Pod", "controller", namespace.name, spec={"containers": containers}))
    running = {"image": "x", "imageID": "x", "ready": True, "restartCount": 0, "state": {"running": {}}}
    namespace.admin.patch_status(pod, {"containerStatuses": [running | {"name": each["name"]} for each in containers]})
    spec = {"holderIdentity": "controller", "renewTime": "2999-01-01T00:00:00.000000Z"}
    namespace.create(
        manifest("coordination.k8s.io/v1", "Lease", resizer_lease_name(namespace.driver), namespace.name, spec=spec)
    )


async def test_an_unknown_error_points_to_the_drivers_container_and_the_real_backoff(namespace):
    refused(namespace, "rpc error: code = Internal desc = oops")
    resizer_pod(namespace, "--retry-interval-max=30m")
    remedy = (await report_on(namespace.kubeconfig)).findings[0].remedy
    assert f" logs controller -n {namespace.name} -c plugin" in remedy and "within 30m" in remedy


async def test_a_request_that_shows_no_error_is_explained_by_the_resizers_log(namespace):
    asked_long_ago(namespace, namespace.bound_claim())
    resizer_pod(namespace)
    refusal = 'pods is forbidden: User "system:serviceaccount:csi:resizer" cannot list resource "pods"'
    with ApiProxy(namespace.server) as proxy:  # no kubelet runs here to serve a log
        proxy.inject(page(200, f"E0102 03:04:05.678901       1 reflector.go:1] {refusal}\n"), resource="pods/log")
        (finding,) = (await report_on(proxy.kubeconfig(namespace=namespace.name))).findings
    assert finding.cause == "resizer-forbidden" and refusal in finding.evidence[0]
