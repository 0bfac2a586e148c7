"""Faults in watches, credentials, leadership and the peers themselves."""

import json
import signal
import threading

import pytest
from aiohttp import web

from tests.resizer.bed import CLAIM_STATUS, NO_RETRY, QUICK_RETRY, STOCK_RULES, VOLUMES, capacity, state_writes
from tests.support import api_proxy
from tests.support.scripted_driver import EXPAND
from tests.support.waiting import wait_for
from volgrow.core.sizes import GIB

pytestmark = pytest.mark.root

CLAIMS = "persistentvolumeclaims"


@pytest.mark.parametrize("fault", ["gone", "gone_in_stream", "cut_line", "throttled", "reset"])
def test_no_change_is_missed_when_the_watches_fail(bed, proxy, fault):
    resizer = bed.run_until_working(proxy=proxy)
    bed.catch_up()
    for resource in (CLAIMS, VOLUMES):
        proxy.inject(getattr(api_proxy, fault), verb="watch", resource=resource)
        proxy.cut_watches(resource)
    bed.finished(bed.claim("2Gi"), 2 * GIB)
    assert "Traceback" not in resizer.log()


def test_a_silent_socket_holds_up_one_claim_and_not_the_stop(bed, proxy):
    stuck = proxy.inject(api_proxy.silence, verb="patch", name="stuck")
    bed.claim("2Gi", "stuck")
    resizer = bed.run(proxy=proxy)
    stuck.wait()
    bed.finished(bed.claim("2Gi"), 2 * GIB)
    resizer.process.send_signal(signal.SIGTERM)
    resizer.wait_for_log("Finishing the work under way")
    assert resizer.stop() == 1 and "Stopped without finishing" in resizer.log()


def test_a_stale_claim_never_reaches_the_driver(bed, proxy):
    claim = bed.claim()
    bed.run_until_working(proxy=proxy)
    lowered = api_proxy.before(lambda: bed.ask(claim, "2Gi"))
    proxy.inject(lowered, verb="patch", resource=CLAIM_STATUS)
    bed.finished(bed.ask(claim, "10Gi"), 2 * GIB)
    assert bed.driver.asked == [2 * GIB]


def test_a_stale_volume_is_never_made_smaller(bed, proxy):
    claim = bed.claim()
    bed.run_until_working(proxy=proxy)
    with proxy.lag(VOLUMES):
        bed.admin.patch(bed.volume(claim), {"spec": {"capacity": {"storage": "5Gi"}}})
        bed.finished(bed.ask(claim, "2Gi"), 2 * GIB)
    assert bed.volume_size(claim) == 5 * GIB


def test_a_claim_seen_before_its_volume_is_served_when_the_volume_arrives(bed, proxy):
    bed.run_until_working(*NO_RETRY, proxy=proxy)
    marker = bed.claim(name="marker")
    bed.finished(bed.ask(marker, "2Gi"), 2 * GIB)
    with proxy.lag(VOLUMES):
        claim = bed.claim("2Gi")
        bed.finished(bed.ask(marker, "3Gi"), 3 * GIB)
        assert not bed.asked(claim)
    bed.finished(claim, 2 * GIB)


def test_a_rotated_token_is_picked_up_at_the_first_401(bed, proxy, start, tmp_path):
    token_file, kubeconfig = tmp_path / "token", tmp_path / "kubeconfig"
    token_file.write_text(bed.account.token)
    config = json.loads(proxy.kubeconfig().read_text())
    config["users"][0]["user"] = {"tokenFile": str(token_file)}
    kubeconfig.write_text(json.dumps(config))
    bed.run_until_working(f"--kubeconfig={kubeconfig}", *NO_RETRY)
    token_file.write_text(bed.namespace.account(STOCK_RULES).token)
    proxy.revoke(bed.account.token)
    bed.finished(bed.claim("2Gi"), 2 * GIB)


def test_a_server_that_drops_our_writes_is_not_hammered(bed, proxy):
    claim = bed.claim("2Gi")

    async def pretend(exchange):
        exchange.fire()
        return web.json_response(claim)

    proxy.inject(pretend, verb="patch", resource=CLAIM_STATUS, times=float("inf"))
    bed.run(*NO_RETRY, proxy=proxy)
    bed.event(claim, "VolumeResizeFailed", "does not keep what is written")
    assert not bed.driver.asked


def test_a_leader_paused_past_its_lease_wakes_to_do_nothing(bed, proxy):
    claim = bed.claim()
    paused = bed.run_until_working(*bed.election("3s", "2500ms"), proxy=proxy)
    # It stops with the reply to its first write waiting, so its very next step would be the driver call.
    proxy.inject(api_proxy.after(lambda: paused.process.send_signal(signal.SIGSTOP)), resource=CLAIM_STATUS)
    bed.reaches(bed.ask(claim, "2Gi"), "ControllerResizeInProgress")
    bed.run(*bed.election("1m", "30s"))
    bed.finished(claim, 2 * GIB)
    bed.finished(bed.ask(claim, "3Gi"), 3 * GIB)
    holder = bed.lease()["spec"]["holderIdentity"]

    paused.process.send_signal(signal.SIGCONT)
    assert paused.process.wait(60) == 1 and "lost the Lease" in paused.log()
    assert bed.driver.asked == [2 * GIB, 3 * GIB] and len(state_writes(proxy)) == 1
    assert bed.lease()["spec"]["holderIdentity"] == holder and "Traceback" not in paused.log()


def test_a_leader_cut_off_from_its_lease_stops(bed, proxy):
    resizer = bed.run_until_working(*bed.election(), proxy=proxy)
    proxy.inject(api_proxy.silence, resource="leases", times=float("inf"))
    assert resizer.process.wait(60) == 1 and "lost the Lease" in resizer.log()


def test_a_late_write_from_a_former_leader_changes_nothing(bed, proxy):
    claim, arrived = bed.claim("2Gi"), threading.Event()
    late = proxy.inject(api_proxy.hold(arrived), verb="patch", resource=VOLUMES)
    bed.run(proxy=proxy)
    late.wait()
    bed.run()
    bed.finished(claim, 2 * GIB)
    bed.finished(bed.ask(claim, "3Gi"), 3 * GIB)
    arrived.set()
    wait_for(lambda: proxy.requests(resource=VOLUMES, status=409), "the late write to be refused")
    bed.catch_up()
    assert capacity(bed.admin.get(claim)) == bed.volume_size(claim) == 3 * GIB


def test_a_driver_that_restarts_during_a_call_is_asked_again_for_the_same_size(bed):
    claim = bed.claim("10Gi")
    bed.driver.hold(EXPAND)
    resizer = bed.run(*NO_RETRY)
    wait_for(lambda: bed.driver.asked, "the call")
    bed.driver.stop()
    assert "reason" not in bed.error(claim)
    bed.ask(claim, "2Gi")
    bed.driver.start()
    bed.finished(claim, 10 * GIB)
    assert bed.driver.asked == [10 * GIB] * 2 and resizer.running


def test_another_driver_on_the_socket_is_never_called(bed):
    resizer = bed.run_until_working()
    bed.driver.stop()
    bed.claim("2Gi")
    bed.driver.name = "other.example.com"
    bed.driver.start()
    assert resizer.process.wait(60) == 1 and "is now other.example.com" in resizer.log()
    assert not bed.driver.asked


def test_work_goes_on_after_the_api_server_restarts(bed, api_server):
    claim = bed.claim("2Gi")
    release = bed.driver.hold(EXPAND)
    resizer = bed.run(*QUICK_RETRY, "--timeout=5m")
    wait_for(lambda: bed.driver.asked, "the call")
    api_server.stop()
    try:
        release.set()
        resizer.wait_for_log("cannot reach Kubernetes")
    finally:
        api_server.start()
    bed.finished(claim, 2 * GIB)
    bed.finished(bed.ask(claim, "3Gi"), 3 * GIB)
