"""What external-resizer does, and people and the kubelet rely on."""

import base64
import json

import pytest

from tests.resizer.bed import (
    NO_RETRY,
    NOT_REQUIRED,
    PRE_RESIZE,
    QUICK_RETRY,
    about,
    allocated,
    annotations,
    capacity,
    conditions,
    handle,
    rules_without,
    state,
    state_writes,
)
from tests.support.manifests import rule
from tests.support.scripted_driver import EXPAND, answering, failing
from tests.support.waiting import wait_for
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, TIB

pytestmark = pytest.mark.root


def test_an_expansion_takes_three_writes_two_events_and_one_call(bed, proxy):
    claim = bed.claim("2G", volume={"spec": {"mountOptions": ["noatime"], "csi": {"fsType": "xfs"}}})
    bed.run(proxy=proxy)
    done = bed.finished(claim, 2_000_000_000)
    assert done["status"]["capacity"] == {"storage": "1953125Ki"}
    assert done["status"]["allocatedResources"] == {"storage": "2G"}
    assert annotations(done) == {NOT_REQUIRED: "true"} and not conditions(done)
    assert bed.volume_size(claim) == 2_000_000_000

    [request] = bed.driver.requests(EXPAND)
    mount = request.volume_capability.mount
    assert (request.volume_id, mount.fs_type, mount.mount_flags) == (handle(claim), "xfs", ["noatime"])
    assert len(bed.driver.requests("ControllerGetCapabilities")) == 1

    started = bed.event(claim, "Resizing", f"External resizer is resizing volume {handle(claim)}")
    assert started["source"] == {"component": f"external-resizer {bed.driver.name}"}
    bed.event(claim, "VolumeResizeSuccessful", "Resize volume succeeded")
    others = [seen.verb for seen in proxy.seen if seen.verb not in ("list", "watch")]
    assert sorted(others) == ["create", "create", "patch", "patch", "patch"]
    assert not proxy.requests(resource="pods")


def test_the_node_finishes_one_size_before_the_next_is_started(bed):
    bed.driver.node_step = True
    claim = bed.claim("2Gi")
    bed.run()
    pending = bed.reaches(claim, "NodeResizePending")
    assert (capacity(pending), allocated(pending), bed.volume_size(claim)) == (GIB, 2 * GIB, 2 * GIB)
    assert set(conditions(pending)) == {"Resizing", "FileSystemResizePending"}
    assert annotations(bed.volume(claim)) == {PRE_RESIZE: "1Gi"}
    bed.event(claim, "FileSystemResizeRequired", "Require file system resize of volume on node")

    bed.ask(claim, "3Gi")
    bed.catch_up()
    assert bed.asked(claim) == [2 * GIB]
    bed.finish_on_node(claim)
    bed.finish_on_node(claim)
    assert bed.asked(claim) == [2 * GIB, 3 * GIB]
    wait_for(lambda: not annotations(bed.volume(claim)), "the annotation to go")


def test_a_node_only_driver_is_never_called_and_its_refused_size_can_be_lowered(bed):
    bed.driver.plugin, bed.driver.controller = {"ONLINE"}, set()
    claim = bed.claim("100Gi", volume=bed.with_secret("absent"))
    bed.run(*NO_RETRY)
    bed.refuse_on_node(claim)
    assert bed.volume_size(claim) == 100 * GIB
    bed.ask(claim, "2Gi")
    assert allocated(bed.reaches(claim, "NodeResizePending")) == bed.volume_size(claim) == 2 * GIB
    bed.event(claim, "Resizing")
    assert not bed.driver.asked


def test_an_infeasible_request_is_reported_and_a_lower_one_served_at_once(bed):
    bed.driver.scripts[EXPAND] = failing(
        Code.OUT_OF_RANGE, "too big", when=lambda r: r.capacity_range.required_bytes > TIB
    )
    claim = bed.claim("100Ti")
    bed.run(*NO_RETRY)
    bed.reaches(claim, "ControllerResizeInfeasible")
    assert bed.error(claim)["message"] == "failed to expand pvc with rpc error: code = OutOfRange desc = too big"
    text = f'resize volume "{handle(claim)}" by resizer "{bed.driver.name}" failed: rpc error: code = OutOfRange'
    assert bed.event(claim, "VolumeResizeFailed", text)["type"] == "Warning"
    bed.ask(claim, "3Gi")
    assert allocated(bed.finished(claim, 3 * GIB)) == 3 * GIB
    assert bed.driver.asked == [100 * TIB, 3 * GIB]


def test_a_request_lowered_during_a_call_is_served_as_soon_as_that_call_definitely_fails(bed):
    claim = bed.claim("10Gi")
    bed.driver.scripts[EXPAND] = failing(Code.DEADLINE_EXCEEDED)
    bed.run(*NO_RETRY)
    bed.error(claim)
    bed.driver.scripts[EXPAND] = failing(Code.INTERNAL, times=1)
    bed.ask(claim, "3Gi")
    bed.finished(claim, 3 * GIB)
    assert bed.driver.asked == [10 * GIB, 10 * GIB, 3 * GIB]


def test_a_definite_failure_is_still_known_after_a_restart(bed):
    claim = bed.claim("10Gi")
    bed.driver.scripts[EXPAND] = failing(Code.INTERNAL, times=1)
    first = bed.run(*NO_RETRY)
    assert bed.error(claim)["reason"] == "FinalError"
    first.kill()
    bed.ask(claim, "3Gi")
    bed.run()
    bed.finished(claim, 3 * GIB)
    assert bed.driver.asked == [10 * GIB, 3 * GIB]


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_secrets_and_mount_flags_reach_the_driver_and_nothing_else(bed, log_format):
    word, flag = "correct-horse-battery", "password=staple-gun"
    bed.secret("keys", key=word)
    volume = bed.with_secret("keys")
    volume["spec"]["mountOptions"] = [flag]
    claim = bed.claim("2Gi", volume=volume)
    bed.driver.scripts[EXPAND] = failing(Code.INTERNAL, f"bad key {word} with {flag}\x1b[2J")
    resizer = bed.run("-v=9", f"--logging-format={log_format}", *NO_RETRY)
    shown = [bed.error(claim)["message"], bed.event(claim, "VolumeResizeFailed")["message"], resizer.log()]
    assert dict(bed.driver.requests(EXPAND)[0].secrets) == {"key": word}
    for text in shown:
        assert "bad key [REDACTED]" in text
        assert not any(secret in text for secret in (word, "staple-gun", base64.b64encode(word.encode()).decode()))
    assert "\x1b" not in resizer.log() and bed.account.token not in resizer.log()
    if log_format == "json":
        assert all({"ts", "caller", "msg"} <= json.loads(line).keys() for line in resizer.log().splitlines())


def test_a_block_volume_is_sent_as_one(bed):
    bed.driver.controller.add("SINGLE_NODE_MULTI_WRITER")
    claim = bed.claim("2Gi", spec={"volumeMode": "Block", "accessModes": ["ReadWriteOncePod"]})
    bed.run()
    bed.finished(claim, 2 * GIB)
    capability = bed.driver.requests(EXPAND)[0].volume_capability
    assert capability.HasField("block") and capability.access_mode.mode == 6


def test_a_reply_of_zero_means_the_size_asked_for(bed):
    bed.driver.scripts[EXPAND] = answering(0)
    claim = bed.claim("2Gi")
    bed.run()
    bed.finished(claim, 2 * GIB)
    assert bed.volume_size(claim) == 2 * GIB


def test_without_recovery_no_state_or_error_is_written(bed):
    bed.driver.node_step = True
    bed.driver.scripts[EXPAND] = failing(Code.OUT_OF_RANGE, times=2)
    claim = bed.claim("2Gi")
    bed.run("--feature-gates=RecoverVolumeExpansionFailure=false, AnnotateFsResize = false", *QUICK_RETRY)
    pending = bed.until(claim, lambda found: set(conditions(found)) == {"FileSystemResizePending"}, "the hand-over")
    assert state(pending) is None and "allocatedResources" not in pending["status"]
    assert not annotations(bed.volume(claim))
    bed.catch_up()
    assert bed.asked(claim) == [2 * GIB] * 3


def test_a_retry_that_changes_nothing_leaves_the_claim_untouched(bed):
    claim = bed.claim("2Gi")
    bed.driver.scripts[EXPAND] = failing(Code.UNAVAILABLE)
    bed.run(*QUICK_RETRY)
    bed.error(claim)
    before, calls = bed.admin.get(claim), len(bed.driver.asked)
    wait_for(lambda: len(bed.driver.asked) >= calls + 3, "retries")
    assert bed.admin.get(claim) == before


def test_one_malformed_or_failing_claim_stops_no_other(bed):
    unreadable = bed.claim("2Gi", "unreadable")
    bed.admin.patch_status(unreadable, {"allocatedResources": {"storage": "1e10000"}})
    noted = bed.claim("2Gi", "noted", volume={"metadata": {"annotations": {PRE_RESIZE: "plenty"}}})
    mixed = bed.claim("2Gi", "mixed", spec={"accessModes": ["ReadWriteOnce", "ReadOnlyMany"]})
    hung = [bed.claim("2Gi", f"hung-{number}") for number in range(12)]
    bed.driver.hold(EXPAND, when=lambda request: "hung" in request.volume_id)
    resizer = bed.run("--timeout=5m")
    wait_for(lambda: all(map(bed.asked, hung)), "the calls that hang")
    bed.finished(bed.claim("2Gi"), 2 * GIB)
    bed.finished(noted, 2 * GIB)
    assert not annotations(bed.volume(noted))
    assert "CSI has no access mode for [ReadOnlyMany, ReadWriteOnce]" in bed.error(mixed)["message"]
    assert "cannot be read" in resizer.log() and "Traceback" not in resizer.log()


def test_workers_is_a_hard_limit(bed):
    claims = [bed.claim("2Gi", f"data-{number}") for number in range(4)]
    release = bed.driver.hold(EXPAND)
    bed.run("--workers=2", "--timeout=5m")
    wait_for(lambda: len(bed.namespace.events()) >= 2, "two claims to start")
    assert sum(state(bed.admin.get(claim)) is not None for claim in claims) == 2
    release.set()
    for claim in claims:
        bed.finished(claim, 2 * GIB)


def test_kube_api_qps_is_a_hard_limit(bed):
    claims = [bed.claim("2Gi", f"data-{number}") for number in range(5)]
    bed.run("--kube-api-qps=20", "--kube-api-burst=1", "--workers=1")
    for claim in claims:
        bed.finished(claim, 2 * GIB)
    calls = [call.at for call in bed.driver.calls if call.method == EXPAND]
    assert calls[-1] - calls[0] >= (4 * 3 - 1) / 20


def test_a_missing_permission_is_logged_once_by_verb_and_resource(bed):
    account = bed.namespace.account([*rules_without("persistentvolumes"), rule("persistentvolumes", "get list watch")])
    claim = bed.claim("2Gi")
    resizer = bed.run(*QUICK_RETRY, account=account)
    wait_for(lambda: len(bed.driver.asked) >= 3, "retries")
    assert resizer.log().count("may not patch persistentvolumes") == 1
    bed.event(claim, "VolumeResizeFailed", "may not patch persistentvolumes")


def test_a_settled_resizer_makes_no_request_even_when_it_resyncs(bed, proxy):
    claim = bed.claim("2Gi")
    bed.run("--resync-period=10ms", proxy=proxy)
    bed.finished(claim, 2 * GIB)
    bed.catch_up()
    assert len([seen for seen in state_writes(proxy) if "sentinel" not in seen.name]) == 3
    assert len(proxy.requests(verb="list")) == 2


class TestInUse:
    def test_the_driver_is_not_asked_again_while_a_pod_uses_the_claim(self, bed, proxy):
        claims = [bed.claim("2Gi", name) for name in ("a", "b")]
        pod = bed.namespace.pod("app", *claims)
        bed.driver.scripts[EXPAND] = failing(Code.FAILED_PRECONDITION, "attached to node1")
        bed.run(*QUICK_RETRY, proxy=proxy)
        for claim in claims:
            text = f"Unable to expand {bed.namespace.name}/{claim['metadata']['name']} because CSI driver"
            wait_for(lambda claim=claim, text=text: bed.event(claim, "VolumeResizeFailed", text)["count"] >= 2)
            assert bed.error(claim)["message"].endswith("attached to node1")
        assert len(bed.driver.asked) == 2
        assert [seen.namespace for seen in proxy.requests(verb="watch", resource="pods")] == [bed.namespace.name]

        del bed.driver.scripts[EXPAND]
        bed.admin.patch_status(pod, {"phase": "Succeeded"})
        for claim in claims:
            bed.finished(claim, 2 * GIB)
        wait_for(lambda: all(watch.seen.resource != "pods" for watch in list(proxy.watches)), "the watch to end")

    def test_deleting_the_claim_ends_the_watch(self, bed, proxy):
        claim = bed.claim("2Gi")
        bed.namespace.pod("app", claim)
        bed.driver.scripts[EXPAND] = failing(Code.FAILED_PRECONDITION)
        bed.run(*NO_RETRY, proxy=proxy)
        wait_for(lambda: any(watch.seen.resource == "pods" for watch in list(proxy.watches)), "a watch")
        bed.admin.delete(claim)
        wait_for(lambda: all(watch.seen.resource != "pods" for watch in list(proxy.watches)), "the watch to end")

    @pytest.mark.parametrize(("flag", "complaints"), [("false", 0), ("true", 1)])
    def test_without_access_to_pods_the_driver_is_retried(self, bed, flag, complaints):
        claim = bed.claim("2Gi")
        bed.namespace.pod("app", claim)
        bed.driver.scripts[EXPAND] = failing(Code.FAILED_PRECONDITION, times=3, when=about(claim))
        account = bed.namespace.account(rules_without("pods"))
        resizer = bed.run(f"--handle-volume-inuse-error={flag}", *QUICK_RETRY, account=account)
        bed.finished(claim, 2 * GIB)
        assert resizer.log().count("may not list pods") == complaints


class TestWakeKubelet:
    def test_the_pods_that_mount_a_pending_claim_are_touched_once(self, bed, proxy):
        bed.driver.node_step = True
        claim = bed.claim("2Gi")
        pod, bystander = bed.namespace.pod("app", claim), bed.namespace.pod("other")
        first = bed.run()
        bed.reaches(claim, "NodeResizePending")
        first.stop()
        assert not annotations(bed.admin.get(pod))

        account = bed.namespace.account([*rules_without("pods"), rule("pods", "get list watch patch")])
        bed.run("--wake-kubelet", "--resync-period=10ms", account=account, proxy=proxy)
        woken = wait_for(lambda: annotations(bed.admin.get(pod)), "a wake that the last process owed")
        bed.finish_on_node(claim)
        bed.ask(claim, "3Gi")
        wait_for(lambda: annotations(bed.admin.get(pod)) != woken, "a second wake")
        bed.catch_up()
        assert len(proxy.requests(verb="patch", resource="pods")) == 2
        assert not annotations(bed.admin.get(bystander))

    def test_a_refusal_is_said_once(self, bed, proxy):
        bed.driver.node_step = True
        claims = [bed.claim("2Gi", name) for name in ("a", "b")]
        bed.namespace.pod("app", *claims)
        resizer = bed.run("--wake-kubelet", *QUICK_RETRY, proxy=proxy)
        wait_for(lambda: len(proxy.requests(resource="pods", status=403)) == 2, "both refusals")
        bed.catch_up()
        assert resizer.log().count("may not patch pods") == 1
        assert len(proxy.requests(resource="pods", status=403)) == 2
