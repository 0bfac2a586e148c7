"""A rolling swap with external-resizer, in both directions."""

import time

import pytest

from tests.resizer.bed import NO_RETRY, about, conditions, handle
from tests.support.programs import VOLGROW, peer
from tests.support.scripted_driver import EXPAND, Abort, ScriptedDriver, failing
from tests.support.waiting import wait_for
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB

pytestmark = pytest.mark.root


@pytest.fixture
def commands():
    # external-resizer takes any Lease in its own name, so it needs a host name of its own, as a pod has.
    renamed = ("unshare", "--uts", "sh", "-ec", 'echo upstream > /proc/sys/kernel/hostname; exec "$@"', "sh")
    return {"upstream": (*renamed, peer("csi-resizer")), "ours": (VOLGROW, "resizer")}


@pytest.mark.parametrize(("old", "new"), [("upstream", "ours"), ("ours", "upstream")])
def test_one_works_at_a_time_and_the_other_finishes_what_was_begun(bed, commands, old, new):
    flags = (*bed.election("4s", "3s", "200ms"), "--kube-api-qps=100")
    uncertain, infeasible, pending = (bed.claim("10Gi", name) for name in ("uncertain", "infeasible", "pending"))
    codes = {handle(uncertain): Code.DEADLINE_EXCEEDED, handle(infeasible): Code.OUT_OF_RANGE}

    def fail_two(request):
        if request.volume_id in codes:
            raise Abort(codes[request.volume_id])

    def is_too_large(request):
        return about(infeasible)(request) and request.capacity_range.required_bytes > 2 * GIB

    bed.driver.node_step, bed.driver.scripts[EXPAND] = True, fail_two
    leaving = bed.run(*flags, command=commands[old])
    bed.reaches(infeasible, "ControllerResizeInfeasible")
    bed.reaches(pending, "NodeResizePending")
    bed.event(uncertain, "VolumeResizeFailed")
    first_holder = bed.lease()["spec"]["holderIdentity"]

    with ScriptedDriver(bed.driver.name) as driver:
        driver.scripts[EXPAND] = failing(Code.OUT_OF_RANGE, when=is_too_large)
        bed.run(*flags, command=commands[new], driver=driver)
        wait_for(lambda: driver.requests("ControllerGetCapabilities"), "the standby to start")
        for _ in range(3):
            renewed = bed.lease()["spec"]["renewTime"]
            wait_for(lambda renewed=renewed: bed.lease()["spec"]["renewTime"] != renewed, "a renewal")
        assert not driver.asked
        for claim in (uncertain, infeasible):
            bed.ask(claim, "2Gi")
        leaving.stop()
        bed.finished(uncertain, 10 * GIB)
        assert not conditions(bed.finished(infeasible, 2 * GIB))
        bed.finish_on_node(pending)
        bed.finished(bed.ask(pending, "11Gi"), 11 * GIB)
        [lease] = bed.namespace.list("Lease", "coordination.k8s.io/v1")
    assert lease["spec"]["holderIdentity"] not in ("", first_holder)


def test_our_mark_of_a_definite_failure_is_void_once_external_resizer_has_called_again(bed, commands):
    claim = bed.claim("10Gi")
    bed.driver.scripts[EXPAND] = failing(Code.INTERNAL, times=1)
    ours = bed.run(*NO_RETRY)
    marked = bed.error(claim)
    ours.kill()
    wait_for(
        lambda: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()) > marked["lastTransitionTime"], "a later second"
    )

    release = bed.driver.hold(EXPAND)
    upstream = bed.run(command=commands["upstream"])
    wait_for(lambda: len(bed.driver.asked) == 2, "a call that is still running")
    upstream.kill()
    release.set()
    assert bed.error(claim)["reason"] == "FinalError"
    bed.ask(claim, "2Gi")
    bed.run()
    bed.finished(claim, 10 * GIB)
    assert set(bed.driver.asked) == {10 * GIB}
