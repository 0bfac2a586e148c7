import pytest

from tests.resizer.bed import NO_RETRY, QUICK_RETRY, conditions, handle, rules_without
from tests.support.scripted_driver import MODIFY, failing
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
