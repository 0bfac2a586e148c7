"""Where external-resizer goes wrong, and we must not."""

import itertools
import re
import threading

import pytest

from tests.resizer.bed import (
    CLAIM_STATUS,
    NO_RETRY,
    PRE_RESIZE,
    QUICK_RETRY,
    VOLUMES,
    about,
    allocated,
    annotations,
    capacity,
    conditions,
    fetch,
    handle,
    state,
    state_writes,
)
from tests.support import manifests
from tests.support.api_proxy import after, before, hold
from tests.support.programs import free_port
from tests.support.scripted_driver import EXPAND, MODIFY, ScriptedDriver, answering, failing
from tests.support.waiting import wait_for
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, MIB

pytestmark = pytest.mark.root


def _left_by_rounding_up(bed):
    """As external-resizer and the kubelet leave a request for 2Gi that the driver rounded up to 4Gi."""
    volume = {"metadata": {"annotations": {PRE_RESIZE: "1Gi"}}, "spec": {"capacity": {"storage": "4Gi"}}}
    claim = bed.claim(size="2Gi", volume=volume)
    bed.driver.node_step, bed.driver.unit_bytes = True, 4 * GIB
    return bed.admin.patch_status(claim, {"allocatedResources": {"storage": "2Gi"}})


def test_a_size_left_from_an_earlier_expansion_is_never_sent_again(bed):
    claim = bed.ask(_left_by_rounding_up(bed), "3Gi")
    bed.run()
    bed.finish_on_node(claim)
    bed.catch_up()
    assert bed.asked(claim) == [3 * GIB] and capacity(bed.admin.get(claim)) == 4 * GIB


def test_rounding_up_leaves_no_gap_and_no_stale_annotation(bed):
    old, new = _left_by_rounding_up(bed), bed.claim("2Gi", "new")
    bed.run()
    assert capacity(bed.finish_on_node(new)) == bed.volume_size(new) == 4 * GIB
    wait_for(lambda: not annotations(bed.volume(old)) and not annotations(bed.volume(new)), "the annotations to go")


def test_the_quota_charge_stays_while_a_retry_of_an_infeasible_size_may_be_running(bed):
    claim = bed.claim("10Gi")
    bed.driver.scripts[EXPAND] = failing(Code.OUT_OF_RANGE)
    bed.run(*QUICK_RETRY)
    bed.error(claim)
    bed.driver.scripts[EXPAND] = failing(Code.DEADLINE_EXCEEDED)
    wait_for(lambda: "DeadlineExceeded" in bed.error(claim)["message"], "an uncertain call")
    bed.ask(claim, "2Gi")
    calls = len(bed.driver.asked)
    wait_for(lambda: len(bed.driver.asked) >= calls + 2, "retries")
    found = bed.admin.get(claim)
    assert (state(found), allocated(found)) == ("ControllerResizeInProgress", 10 * GIB)
    assert set(bed.driver.asked) == {10 * GIB}


def test_a_short_reply_is_a_fault_and_shrinks_nothing(bed):
    bed.driver.scripts[EXPAND] = answering(512 * MIB)
    claim = bed.claim("2Gi")
    bed.run(*NO_RETRY)
    assert "less than the 2147483648 bytes asked for" in bed.error(claim)["message"]
    bed.event(claim, "VolumeResizeFailed")
    assert capacity(bed.admin.get(claim)) == bed.volume_size(claim) == GIB


def test_an_edit_during_the_call_costs_no_warning_and_no_second_call(bed, proxy):
    claim = bed.claim("2Gi")
    release = bed.driver.hold(EXPAND)
    bed.run(proxy=proxy)
    wait_for(lambda: bed.driver.asked, "the call")
    with proxy.lag("persistentvolumeclaims"):
        bed.admin.patch(claim, {"metadata": {"labels": {"edited": "yes"}}})
        release.set()
        bed.finished(claim, 2 * GIB)
    bed.event(claim, "VolumeResizeSuccessful")
    assert proxy.requests(status=409) and bed.driver.asked == [2 * GIB]
    assert "VolumeResizeFailed" not in bed.reasons(claim)


def test_a_write_erases_nothing_that_others_added_and_never_lands_on_a_namesake(bed, proxy):
    bed.driver.node_step = True
    claim = bed.claim("2Gi")
    bed.admin.patch_status(claim, {"conditions": [{"type": "Backup", "status": "True"}]})
    bed.run(proxy=proxy)
    assert "Backup" in conditions(bed.reaches(claim, "NodeResizePending"))
    note = {"metadata": {"annotations": {"added": "meanwhile"}}}
    proxy.inject(before(lambda: bed.admin.patch(bed.volume(claim), note)), verb="patch", resource=VOLUMES)
    bed.finish_on_node(claim)
    wait_for(lambda: annotations(bed.volume(claim)) == {"added": "meanwhile"}, "only our annotation to go")

    arrived = threading.Event()
    late = proxy.inject(hold(arrived), verb="patch", resource=VOLUMES)
    bed.ask(claim, "3Gi")
    late.wait()
    bed.admin.delete(bed.volume(claim))
    bed.admin.delete(claim)
    namesake = bed.claim()
    untouched = bed.volume(namesake)
    arrived.set()
    bed.catch_up()
    assert (bed.admin.get(namesake), bed.volume(namesake)) == (namesake, untouched)
    assert all({"uid", "resourceVersion"} <= seen.body["metadata"].keys() for seen in state_writes(proxy))


@pytest.mark.parametrize("code", [Code.INTERNAL, Code.OUT_OF_RANGE])
def test_only_a_changed_request_cuts_a_delay_short(bed, code):
    claim = bed.claim("2Gi")
    bed.driver.scripts[EXPAND] = failing(code, when=about(claim))
    bed.run("--resync-period=10ms", *NO_RETRY)
    bed.error(claim)
    bed.admin.patch(claim, {"metadata": {"labels": {"edited": "yes"}}})
    bed.admin.patch(bed.volume(claim), {"metadata": {"labels": {"edited": "yes"}}})
    bed.catch_up()
    assert bed.asked(claim) == [2 * GIB]
    bed.ask(claim, "3Gi")
    wait_for(lambda: bed.asked(claim) == [2 * GIB, 3 * GIB], "a call for the new size")


def test_an_infeasible_size_is_retried_once_in_each_long_interval(bed):
    bed.claim("2Gi")
    bed.driver.scripts[EXPAND] = failing(Code.OUT_OF_RANGE)
    bed.run("--retry-interval-start=10ms", "--retry-interval-max=300ms")
    wait_for(lambda: len(bed.driver.asked) >= 3, "retries")
    times = [call.at for call in bed.driver.calls if call.method == EXPAND]
    assert all(later - earlier >= 0.3 for earlier, later in itertools.pairwise(times))


def test_a_size_that_the_node_refused_waits_unless_the_request_is_raised(bed):
    bed.driver.node_step = True
    claim = bed.claim("2Gi")
    bed.run(*NO_RETRY)
    refused = bed.refuse_on_node(claim)
    bed.catch_up()
    assert bed.admin.get(claim) == refused and bed.asked(claim) == [2 * GIB]
    bed.ask(claim, "3Gi")
    assert allocated(bed.reaches(claim, "NodeResizePending")) == 3 * GIB


def test_the_end_of_the_last_pod_wakes_an_offline_expansion_even_for_an_ephemeral_volume(bed, proxy):
    claim = bed.claim("2Gi", "app-scratch")
    template = {"volumeClaimTemplate": {"spec": manifests.claim_spec("1Gi", "any")}}
    owner = bed.namespace.pod("app", spec={"volumes": [{"name": "scratch", "ephemeral": template}]})
    second = bed.namespace.pod("second", claim)
    bed.driver.scripts[EXPAND] = failing(Code.FAILED_PRECONDITION, times=1, when=about(claim))
    bed.run(*NO_RETRY, proxy=proxy)
    wait_for(lambda: proxy.requests(verb="watch", resource="pods"), "a watch")
    bed.admin.delete(second)
    bed.catch_up()
    assert bed.asked(claim) == [2 * GIB]
    with proxy.lag("pods"):  # a replacement that comes at once must not hide the gap
        bed.admin.delete(owner)
        bed.namespace.pod("replacement", claim)
    bed.finished(claim, 2 * GIB)


def test_a_pod_without_a_node_does_not_hold_up_an_offline_expansion(bed, proxy):
    claim = bed.claim("2Gi")
    running = bed.namespace.pod("running", claim)
    bed.namespace.pod("gated", claim, phase="Pending", node=None, spec={"schedulingGates": [{"name": "example.com/a"}]})
    bed.namespace.pod("unscheduled", claim, phase="Pending", node=None)
    bed.driver.scripts[EXPAND] = failing(Code.FAILED_PRECONDITION, times=1)
    bed.run(*NO_RETRY, proxy=proxy)
    wait_for(lambda: proxy.requests(verb="watch", resource="pods"), "a watch")
    bed.admin.delete(running)
    bed.finished(claim, 2 * GIB)


def test_a_change_of_the_resizer_annotation_cuts_a_backoff_short(bed):
    claim = bed.claim("2Gi")
    bed.driver.scripts[EXPAND] = failing(Code.INTERNAL, times=1)
    bed.run(*NO_RETRY)
    bed.error(claim)
    bed.admin.patch(claim, {"metadata": {"annotations": {"volume.kubernetes.io/storage-resizer": bed.driver.name}}})
    bed.finished(claim, 2 * GIB)


def test_a_new_request_goes_ahead_of_those_whose_calls_hang(bed):
    for number in range(12):
        bed.claim("2Gi", f"hung-{number}")
    rounds = threading.Semaphore(0)

    def hang(request):
        if "hung" in request.volume_id:
            rounds.acquire(timeout=100)

    bed.driver.scripts[EXPAND] = hang
    port = free_port()
    bed.run("--workers=2", "--timeout=5m", f"--http-endpoint=:{port}")
    wait_for(lambda: len(bed.driver.asked) == 2, "both workers to be busy")
    healthy = bed.claim("2Gi", "healthy")
    wait_for(lambda: re.search(r"^workqueue_depth\S* 11", fetch(port, "/metrics")[1], re.MULTILINE), "it to be queued")
    rounds.release(2)
    try:
        bed.finished(healthy, 2 * GIB)
    finally:
        rounds.release(10)


def test_a_class_that_appears_later_is_applied_unless_it_is_another_drivers(bed):
    bed.driver.controller.add("MODIFY_VOLUME")
    bed.attributes_class("foreign", driver="other.example.com")
    early, mistaken = bed.want_class(bed.claim(), "gold"), bed.want_class(bed.claim(name="mistaken"), "foreign")
    bed.run(*NO_RETRY)
    bed.event(early, "VolumeModifyFailed", f'VAC "{bed.class_name("gold")}" does not exist.')
    bed.event(mistaken, "VolumeModifyFailed", "is for driver other.example.com")
    assert bed.admin.get(early)["status"]["modifyVolumeStatus"] == {"status": "Pending"}
    bed.attributes_class("gold")
    bed.has_class(early, "gold")
    assert [request.volume_id for request in bed.driver.requests(MODIFY)] == [handle(early)]


def test_only_a_volumes_own_source_makes_it_ours(bed):
    bed.driver.name = "ebs.csi.aws.com"
    marked = {"metadata": {"annotations": {"volume.kubernetes.io/storage-resizer": bed.driver.name}}}
    in_tree = {"spec": {"csi": None, "awsElasticBlockStore": {"volumeID": "aws://zone-a/vol-0123"}}}
    others = [
        bed.claim("2Gi", "forged", driver="other.example.com", **marked),
        bed.claim("2Gi", "cinder", volume={"spec": {"csi": None, "cinder": {"volumeID": "1"}}}, **marked),
        bed.claim("2Gi", "unmarked", volume=in_tree),
        bed.claim("2Gi", "taken", volume={"spec": {"claimRef": {"uid": "another"}}}),
        bed.claim(None, "noted", driver="other.example.com", volume={"metadata": {"annotations": {PRE_RESIZE: "1"}}}),
    ]
    stored = [(claim, bed.volume(claim)) for claim in others]
    ours, port = bed.claim("2Gi", volume=in_tree, **marked), free_port()
    bed.run(f"--http-endpoint=127.0.0.1:{port}")
    bed.event(ours, "VolumeResizeSuccessful")
    assert [request.volume_id for request in bed.driver.requests(EXPAND)] == ["vol-0123"]
    assert [(bed.admin.get(claim), bed.volume(claim)) for claim in others] == stored
    assert any(EXPAND in line and 'migrated="true"' in line for line in fetch(port, "/metrics")[1].splitlines())


def test_a_namesake_inherits_nothing_and_a_late_reply_replaces_nothing_newer(bed, proxy):
    claim = bed.claim("2Gi")
    bed.namespace.pod("app", claim)
    bed.driver.scripts[EXPAND] = failing(Code.FAILED_PRECONDITION, times=1)
    bed.run(*NO_RETRY, proxy=proxy)
    bed.error(claim)
    bed.admin.delete(bed.volume(claim))
    bed.admin.delete(claim)

    def edit_and_let_the_watch_tell():
        bed.admin.patch(claim, {"metadata": {"labels": {"edited": "yes"}}})
        bed.finished(bed.claim("2Gi", "later"), 2 * GIB)

    proxy.inject(after(edit_and_let_the_watch_tell), verb="patch", resource=CLAIM_STATUS, name="data")
    bed.finished(bed.claim("2Gi"), 2 * GIB)
    assert not proxy.requests(status=409)


def test_a_failure_before_the_call_shows_on_the_claim_until_it_is_mended(bed):
    bed.driver.node_step = True
    claim = bed.claim("2Gi", volume=bed.with_secret("keys"))
    bed.run(*QUICK_RETRY)
    assert f"error getting secret keys in namespace {bed.namespace.name}" in bed.error(claim)["message"]
    bed.secret("keys", key="value")
    assert set(conditions(bed.reaches(claim, "NodeResizePending"))) == {"Resizing", "FileSystemResizePending"}


def test_a_dead_driver_is_noticed_at_once_and_the_lease_is_given_up_then_and_on_exit(bed):
    port, flags = free_port(), bed.election("10m", "5m")
    first = bed.run_until_working(*flags, f"--http-endpoint=127.0.0.1:{port}")
    assert fetch(port, "/healthz") == (200, "ok")
    with ScriptedDriver(bed.driver.name) as spare:
        second = bed.run(*flags, driver=spare)
        second.wait_for_log("Waiting for the Lease")
        bed.driver.stop()
        bed.finished(bed.claim("2Gi"), 2 * GIB)
        assert spare.asked == [2 * GIB] and fetch(port, "/healthz")[0] == 500
        assert second.stop() == 0

    bed.driver.controller.clear()  # it comes back as a node-only driver
    bed.driver.start()
    bed.reaches(bed.claim("2Gi", "later"), "NodeResizePending")
    assert fetch(port, "/healthz") == (200, "ok") and first.running
