"""`volgrow resize pvc/...` on a real API server, with a real resizer and a driver that fails on demand."""

import signal

import pytest

from tests.support.manifests import manifest, stateful_set
from tests.support.programs import VOLGROW
from tests.support.scripted_driver import EXPAND, ScriptedDriver, failing
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, MIB

pytestmark = pytest.mark.root


@pytest.fixture
def driver(namespace, start, resizer_command):
    with ScriptedDriver(namespace.driver) as driver:
        start(*resizer_command, f"--kubeconfig={namespace.kubeconfig}", f"--csi-address={driver.socket}")
        yield driver


def test_a_failed_request_is_explained_and_lowered_by_the_same_command(namespace, driver, volgrow, as_json):
    namespace.bound_claim()
    too_much = f"exceeds maximum allowed {4 * GIB}"
    driver.scripts[EXPAND] = failing(
        Code.OUT_OF_RANGE, too_much, when=lambda request: request.capacity_range.required_bytes > 4 * GIB
    )
    failed = volgrow("resize", "pvc/data", "8Gi", "--kubeconfig", namespace.kubeconfig, expect=1)
    assert "size-over-limit" in failed.stderr and "above 1GiB and at most 4GiB" in failed.stderr
    [(_, *advised)] = (line.split() for line in failed.stderr.splitlines() if line.strip().startswith("volgrow resize"))
    assert volgrow(*advised).stdout == "pvc/data: grown, 1GiB -> 2GiB\n"


def test_a_passing_fault_is_waited_out_and_an_unmounted_claim_ends_at_once(namespace, driver, as_json):
    namespace.bound_claim()
    driver.node_step = True
    driver.scripts[EXPAND] = failing(Code.UNAVAILABLE, times=1)
    (result,) = as_json(namespace, "resize", "pvc/data", "2Gi", expect=3)
    assert (result["state"], result["cause"], result["action"]) == ("waiting", "waiting-for-pod", "requested")
    assert (result["volume_bytes"], result["capacity_bytes"]) == (2 * GIB, GIB)


def test_a_percentage_does_not_compound_while_the_resize_is_unfinished(namespace, as_json):
    namespace.bound_claim()
    for _ in range(2):
        (result,) = as_json(namespace, "resize", "pvc/data", "+25%", "--no-wait", expect=3)
        assert result["requested_bytes"] == 1280 * MIB


def test_a_selector_grows_its_claims_only_with_consent(namespace, volgrow, as_json):
    for name, team in (("a", "shop"), ("b", "shop"), ("c", "bank")):
        namespace.bound_claim(name, metadata={"labels": {"team": team}})
    arguments = ("resize", "pvc", "-l", "team=shop", "2Gi", "--no-wait")
    assert "--yes" in volgrow(*arguments, "--kubeconfig", namespace.kubeconfig, expect=2).stderr
    assert [each["action"] for each in as_json(namespace, *arguments, "--dry-run")] == ["would-grow"] * 2
    assert _requests(namespace) == ["1Gi", "1Gi", "1Gi"]
    as_json(namespace, *arguments, "--yes", expect=3)
    assert _requests(namespace) == ["2Gi", "2Gi", "1Gi"]


def test_no_claim_grows_unless_all_fit_their_own_namespaces_quota_together(namespace, volgrow, as_json):
    team = {"labels": {"team": namespace.name}}
    for name in ("a", "b"):
        namespace.bound_claim(name, metadata=team)
    elsewhere = namespace.create(manifest("v1", "Namespace", f"{namespace.name}-full"))["metadata"]["name"]
    for place, room in ((namespace.name, "3.5Gi"), (elsewhere, "2Gi")):
        hard = {"requests.storage": room}
        quota = namespace.create(manifest("v1", "ResourceQuota", "room", place, spec={"hard": hard}))
        namespace.admin.patch_status(quota, {"hard": hard, "used": {"requests.storage": "2Gi"}})
    arguments = ("resize", "pvc", "-A", "-l", f"team={namespace.name}", "--no-wait", "--yes")

    refused = volgrow(*arguments, "2Gi", "--kubeconfig", namespace.kubeconfig, expect=1).stderr
    assert "need 2GiB more together, and the quota room has 1536MiB left" in refused
    assert _requests(namespace) == ["1Gi", "1Gi"]
    as_json(namespace, *arguments, "1792Mi", expect=3)
    assert _requests(namespace) == ["1792Mi", "1792Mi"]


def _requests(namespace):
    return [claim["spec"]["resources"]["requests"]["storage"] for claim in namespace.list("PersistentVolumeClaim")]


def test_ctrl_c_says_what_was_already_asked(namespace, start):
    namespace.bound_claim()
    command = start(VOLGROW, "resize", "pvc/data", "2Gi", "--kubeconfig", namespace.kubeconfig)
    command.wait_for_log("requested 2GiB")
    command.process.send_signal(signal.SIGINT)
    assert command.process.wait(60) == 3
    assert "pvc/data: 2GiB was already asked for" in command.log()


def test_a_timeout_prints_the_diagnosis_and_no_wake_leaves_the_pod_alone(namespace, volgrow):
    claim = namespace.request_size(namespace.bound_claim(), "2Gi")
    pod = namespace.pod("app", claim)
    namespace.admin.patch(namespace.volume_of(claim), {"spec": {"capacity": {"storage": "2Gi"}}})
    owed = {"allocatedResources": {"storage": "2Gi"}, "allocatedResourceStatuses": {"storage": "NodeResizePending"}}
    namespace.admin.patch_status(claim, owed)
    flags = ("--no-wake", "--timeout", "2s", "--kubeconfig", namespace.kubeconfig)
    said = volgrow("resize", "pvc/data", "2Gi", *flags, expect=3).stderr
    assert "not finished after 2 s" in said and "working at the node step" in said
    assert namespace.admin.get(pod) == pod


def test_a_timeout_shows_where_growth_stands_even_if_nothing_is_wrong_yet(namespace, volgrow):
    namespace.create(stateful_set("db", namespace.name, 1, {"data": "1Gi"}, namespace.default_class))
    namespace.bound_claim("data-db-0")
    flags = ("--timeout", "2s", "--kubeconfig", namespace.kubeconfig)
    said = volgrow("resize", "pvc/data-db-0", "2Gi", *flags, expect=3).stderr
    assert "working before the controller step" in said
    assert said.splitlines()[0].endswith("usable 1GiB: growing")  # and not the remark about its template


def test_asking_again_cuts_the_back_off_short_once_the_cause_has_gone(namespace, resizer_command, start, as_json):
    claim = namespace.bound_claim()
    with ScriptedDriver(namespace.driver) as driver:
        driver.scripts[EXPAND] = failing(Code.PERMISSION_DENIED)
        connections = (f"--kubeconfig={namespace.kubeconfig}", f"--csi-address={driver.socket}")
        start(*resizer_command, *connections, "--retry-interval-start=1h", "--retry-interval-max=1h")
        for _ in range(2):
            assert as_json(namespace, "resize", "pvc/data", "2Gi", expect=1)[0]["state"] == "failed"
        del driver.scripts[EXPAND]
        assert as_json(namespace, "resize", "pvc/data", "2Gi", expect=None)[0]["volume_bytes"] == 2 * 2**30
    assert "volume.kubernetes.io/storage-resizer" not in namespace.admin.get(claim)["metadata"].get("annotations", {})
