import threading

import pytest

from tests.resizer.bed import NO_RETRY, QUICK_RETRY, Bed, conditions, handle, rules_without
from tests.support.api_server import ApiServer, kubernetes_version
from tests.support.namespace import Namespace
from tests.support.scripted_driver import EXPAND, MODIFY, ScriptedDriver, failing
from tests.support.waiting import wait_for
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB

pytestmark = pytest.mark.root


@pytest.fixture
def claim(bed):
    bed.driver.controller.add("MODIFY_VOLUME")
    for name in ("gold", "silver"):
        bed.attributes_class(name)
    return bed.want_class(bed.claim(), "gold")


def tiers(bed):
    return [request.mutable_parameters["tier"] for request in bed.driver.requests(MODIFY)]


def test_a_class_is_applied_with_its_own_secret_and_the_names(bed, claim):
    bed.driver.controller.remove("EXPAND_VOLUME")
    bed.driver.node.clear()
    bed.secret("keys", key="for-modify")
    prefix = "volume.kubernetes.io/controller-modify-secret"
    notes = {f"{prefix}-name": "keys", f"{prefix}-namespace": bed.namespace.name}
    bed.admin.patch(bed.volume(claim), {"metadata": {"annotations": notes}})
    bed.admin.patch_status(claim, {"conditions": [{"type": "Backup", "status": "True"}]})
    bed.ask(claim, "2Gi")
    bed.run("--extra-modify-metadata")
    done, gold = bed.has_class(claim, "gold"), bed.class_name("gold")
    assert set(conditions(done)) == {"Backup"} and "modifyVolumeStatus" not in done["status"]
    assert bed.volume(claim)["spec"]["volumeAttributesClassName"] == gold
    [request] = bed.driver.requests(MODIFY)
    assert dict(request.secrets) == {"key": "for-modify"}
    assert dict(request.mutable_parameters) == {
        "tier": "gold",
        "csi.storage.k8s.io/pvc/name": "data",
        "csi.storage.k8s.io/pvc/namespace": bed.namespace.name,
        "csi.storage.k8s.io/pv/name": handle(claim),
    }
    bed.event(claim, "VolumeModify", f"external resizer is modifying volume data with vac {gold}")
    bed.event(claim, "VolumeModifySuccessful", f"external resizer modified volume data with vac {gold} successfully")
    assert not bed.driver.asked


def test_a_call_whose_outcome_is_unknown_is_settled_before_another_class_even_after_a_restart(bed, claim):
    bed.driver.scripts[MODIFY] = failing(Code.DEADLINE_EXCEEDED, times=1)
    first = bed.run(*NO_RETRY)
    bed.event(claim, "VolumeModifyFailed", f"scripted failure. Still modifying to VAC {bed.class_name('gold')}")
    assert bed.error(claim, "ModifyingVolume")["message"].endswith('" is still in progress.')
    first.kill()
    bed.want_class(claim, "silver")
    bed.run(*NO_RETRY)
    bed.has_class(claim, "silver")
    assert tiers(bed) == ["gold", "gold", "silver"]


def test_after_a_definite_failure_another_class_takes_over(bed, claim):
    bed.driver.scripts[MODIFY] = failing(Code.NOT_FOUND, times=1)
    bed.run(*NO_RETRY)
    assert bed.error(claim, "ModifyVolumeError")["reason"] == "NotFound"
    assert bed.admin.get(claim)["status"]["modifyVolumeStatus"]["status"] == "InProgress"
    bed.want_class(claim, "silver")
    assert not conditions(bed.has_class(claim, "silver"))
    assert tiers(bed) == ["gold", "silver"]


def test_an_infeasible_class_waits_and_can_be_withdrawn(bed, claim):
    bed.driver.scripts[MODIFY] = failing(Code.INVALID_ARGUMENT, "no such tier")
    bed.run("--retry-interval-start=10ms", "--resync-period=10ms")
    assert bed.error(claim, "ModifyVolumeError")["message"] == "no such tier"
    assert bed.error(claim, "ModifyingVolume")["message"].endswith('" failed. Waiting for retry.')
    bed.catch_up()
    bed.want_class(claim, None)
    bed.event(claim, "VolumeModifyCanceled", "Cancelled modify.")
    found = bed.admin.get(claim)
    assert set(conditions(found)) == {"ModifyVolumeError"}
    assert found["status"]["modifyVolumeStatus"]["status"] == "Infeasible" and tiers(bed) == ["gold"]


def test_the_gate_switches_modification_off(bed, claim, proxy):
    bed.run("--feature-gates=VolumeAttributesClass=false", proxy=proxy)
    bed.catch_up()
    assert not tiers(bed) and not proxy.requests(resource="volumeattributesclasses")


def test_classes_that_cannot_be_listed_hold_up_no_expansion(bed, claim):
    resizer = bed.run(*QUICK_RETRY, account=bed.namespace.account(rules_without("volumeattributesclasses")))
    bed.finished(bed.ask(claim, "2Gi"), 2 * GIB)
    wait_for(lambda: "may not list volumeattributesclasses" in resizer.log())


def test_one_edit_of_size_and_class_makes_two_calls_at_once_and_both_answers_are_kept(bed, claim):
    both_arrived = threading.Barrier(2, timeout=50)

    def merge(_):
        both_arrived.wait()

    bed.driver.scripts |= {EXPAND: merge, MODIFY: merge}
    bed.ask(claim, "2Gi")
    bed.run(*NO_RETRY, "--timeout=1m")
    bed.has_class(claim, "gold")
    assert not conditions(bed.finished(claim, 2 * GIB))
    spec = bed.volume(claim)["spec"]
    assert (spec["capacity"]["storage"], spec["volumeAttributesClassName"]) == ("2Gi", bed.class_name("gold"))
    assert (bed.driver.asked, tiers(bed)) == ([2 * GIB], ["gold"])


def test_a_driver_that_aborts_overlapping_calls_is_asked_again(bed, claim):
    bed.driver.scripts |= {method: failing(Code.ABORTED, times=1) for method in (EXPAND, MODIFY)}
    bed.ask(claim, "2Gi")
    bed.run(*QUICK_RETRY)
    bed.has_class(claim, "gold")
    assert not conditions(bed.finished(claim, 2 * GIB))


def test_a_server_with_beta_classes_is_served_and_one_with_none_is_named_in_the_log(tmp_path, start):
    version = kubernetes_version()
    flags = ["--emulated-version=1.33"] if version > (1, 33) else []
    with ApiServer(tmp_path / "api", flags) as server, ScriptedDriver() as driver:
        driver.controller.add("MODIFY_VOLUME")
        bed = Bed(Namespace(server), driver, start)
        with bed.run() as resizer:
            resizer.wait_for_log("no VolumeAttributesClass in v1 or v1beta1")
        if version < (1, 31):
            return

        flags += ["--runtime-config=storage.k8s.io/v1beta1=true", "--feature-gates=VolumeAttributesClass=true"]
        server.restart()
        bed.attributes_class("gold", api_version="storage.k8s.io/v1beta1")
        claim = bed.want_class(bed.claim(), "gold")
        with bed.run():
            bed.has_class(claim, "gold")
