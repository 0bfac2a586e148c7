"""The remedies that are procedures, as printed, on a cluster with real kubelets."""

import shlex

import pytest

from tests.support import manifests
from tests.support.waiting import wait_for
from volgrow.core.sizes import MIB

pytestmark = pytest.mark.root


@pytest.fixture
def cure(workload, volgrow, as_json):
    def paste_the_remedy(cause):
        def explained():
            return next(
                (each for each in as_json(workload, "explain", "pvc", expect=None) if each["cause"] == cause), None
            )

        volumes = [claim["spec"]["volumeName"] for claim in workload.list("PersistentVolumeClaim")]
        for line in wait_for(explained, cause)["findings"][0]["remedy"].splitlines():
            if line.startswith("  "):
                program, *words = shlex.split(line.replace("--image busybox", f"--image {manifests.IMAGE}"))
                if program == "kubectl":
                    workload.server.kubectl(*words)
                else:
                    volgrow(*words, "--yes", env={"KUBECONFIG": workload.kubeconfig}, timeout=240)
        assert not explained()
        assert [claim["spec"]["volumeName"] for claim in workload.list("PersistentVolumeClaim")] == volumes

    return paste_the_remedy


def test_a_replica_whose_claims_would_go_with_it_is_grown_offline_and_rescued(workload, cure):
    workload.start_driver(offline=True)
    workload.start_resizer("--retry-interval-max=1s")
    retention = {"whenScaled": "Delete", "whenDeleted": "Delete"}
    workload.running_stateful_set("db", 1, spec={"persistentVolumeClaimRetentionPolicy": retention})
    workload.exec("db-0", "sh", "-c", "echo precious > /data/file")
    (claim,) = workload.list("PersistentVolumeClaim")
    workload.request_size(claim, "640Mi")
    cure("offline-only")
    workload.admin.request("DELETE", f"/api/v1/namespaces/{workload.name}/persistentvolumeclaims/data-db-0")
    cure("claim-terminating")
    assert workload.exec("db-0", "cat", "/data/file") == "precious\n"
    assert workload.filesystem_bytes("db-0", "/data") > 560 * MIB


def test_an_unmounted_claim_is_finished(workload, cure):
    workload.start_driver()
    workload.start_resizer()
    claim = workload.request_size(workload.claim(), "640Mi")
    cure("waiting-for-pod")
    assert workload.admin.get(claim)["status"]["capacity"]["storage"] == "640Mi" and not workload.list("Pod")
