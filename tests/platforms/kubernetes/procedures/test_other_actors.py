"""What a procedure says and refuses, and what others may do while it runs. No controller runs here."""

import json
import signal

import pytest

import volgrow as library
from tests.platforms.kubernetes.procedures.moving import COPYING, assert_no_procedure
from tests.platforms.kubernetes.procedures.test_swap_recovery import (
    HELPER,
    bind,
    find_claim,
    hold_binding,
    let_go,
    migrate_until_the_last_copy,
    succeed,
)
from tests.support import manifests
from tests.support.api_proxy import ApiProxy
from tests.support.waiting import wait_for

pytestmark = pytest.mark.root


@pytest.fixture
def where(namespace):
    return {"kubeconfig": str(namespace.kubeconfig)}


def test_a_size_that_is_a_typo_or_below_the_floor_needs_its_flag(namespace, where, caplog):
    namespace.bound_claim("data", metadata={"annotations": {"volgrow.io/min-size": "1Gi"}})
    options = {"image": manifests.RSYNC_IMAGE, "yes": True, **where}
    with pytest.raises(library.BadInput, match="allow_large=True"):
        library.migrate("pvc/data", size="320Ti", **options)
    with pytest.raises(library.Refused, match=r"min-size is 1.*--allow-small"):
        library.migrate("pvc/data", size="320Mi", **options)
    caplog.set_level("INFO", "volgrow")
    library.migrate("pvc/data", size="320Mi", allow_small=True, dry_run=True, **options)
    assert "would grow it again" in caplog.text
    assert_no_procedure(namespace)


def test_a_running_migration_has_warned_and_keeps_resize_and_autoscale_away(namespace, launch, volgrow, where):
    claim = namespace.bound_claim("data")
    run = launch("migrate", "pvc/data", "--class", namespace.storage_class(), *COPYING)
    run.wait_for(lambda: namespace.list("Pod"), "a pod")
    assert "warning: the copy will not have" in run.log()
    namespace.admin.patch(claim, {"metadata": {"annotations": {"volgrow.io/min-size": "2Gi"}}})
    with pytest.raises(library.Refused, match="another run is working on it"):
        library.resize("pvc/data", "2Gi", **where)
    said = volgrow("autoscale", "pvc/data", "--once", env={"KUBECONFIG": namespace.kubeconfig}, expect=None)
    assert "another run is working on it" in said.stdout + said.stderr
    assert namespace.admin.get(claim)["spec"] == claim["spec"]


def test_a_request_that_is_raised_during_the_copy_is_kept(namespace, launch):
    claim = namespace.bound_claim("data")
    run, last = migrate_until_the_last_copy(namespace, launch)
    namespace.request_size(claim, "3Gi")
    succeed(namespace, last)
    let_go(namespace, HELPER)
    assert run.process.wait(120) == 1 and "someone else has asked for 3" in run.log(), run.log()
    assert find_claim(namespace)["metadata"]["uid"] == claim["metadata"]["uid"]


def test_an_undo_releases_the_pods_although_our_own_will_not_go(namespace, launch):
    namespace.bound_claim("data")
    run, last = migrate_until_the_last_copy(namespace, launch)
    [owner] = namespace.admin.get(hold_binding(namespace))["metadata"]["ownerReferences"]
    assert (owner["kind"], owner["name"]) == ("Namespace", namespace.name)
    namespace.admin.patch(last, {"metadata": {"finalizers": ["example.com/silent-node"]}})
    run.process.send_signal(signal.SIGHUP)
    wait_for(lambda: not namespace.admin.find(hold_binding(namespace)), "the release")
    namespace.admin.patch(last, {"metadata": {"finalizers": None}})
    let_go(namespace, HELPER)
    assert run.process.wait(120) == 3 and "was undone" in run.log(), run.log()
    assert_no_procedure(namespace)


def test_a_server_side_apply_can_raise_the_size_after_a_rebind(namespace, launch):
    namespace.bound_claim("data", metadata={"labels": {"chart": "1"}})
    run = launch("rebind", "pvc/data")
    let_go(namespace, "data")
    bind(namespace, run)
    assert run.process.wait(120) == 0, run.log()
    wanted = manifests.claim(
        "data", namespace.name, "2Gi", namespace.default_class, metadata={"labels": {"chart": "2"}}
    )
    namespace.server.kubectl("apply", "--server-side", "-f", "-", stdin=json.dumps(wanted))
    assert find_claim(namespace)["spec"]["resources"]["requests"]["storage"] == "2Gi"


def test_rebind_waits_for_a_call_that_the_driver_gave_up_on(namespace, where):
    claim = namespace.request_size(namespace.bound_claim("data", driver="ebs.csi.aws.com"), "2Gi")
    said = "rpc error: code = Internal desc = RequestCanceled: request context canceled: context deadline exceeded"
    status = {
        "allocatedResources": {"storage": "2Gi"},
        "allocatedResourceStatuses": {"storage": "ControllerResizeInProgress"},
        "conditions": [{"type": "ControllerResizeError", "status": "True", "message": said}],
    }
    namespace.admin.patch_status(claim, status)
    with pytest.raises(library.Refused, match="the disk may yet grow"):
        library.rebind("pvc/data", dry_run=True, **where)


def test_json_has_what_was_done_before_a_later_part_failed(namespace, volgrow):
    namespace.create(manifests.stateful_set("db", namespace.name, 2, {"data": "1Gi"}, namespace.default_class))
    namespace.bound_claim("data-db-0")
    for claim in ("data-db-0", "data-db-1"):  # both are damaged, and the second's PVC is absent too
        labels = {"labels": {"volgrow.io/record": "procedure"}}
        namespace.create(
            manifests.manifest("v1", "ConfigMap", f"volgrow-procedure-{claim}", namespace.name, metadata=labels)
        )
    result = volgrow("abort", "sts/db", "-o", "json", env={"KUBECONFIG": namespace.kubeconfig}, expect=1)
    assert [(each["target"], each["action"]) for each in json.loads(result.stdout)] == [("pvc/data-db-0", "undone")]


def test_access_is_reviewed_once_however_many_claims_are_planned(namespace):
    namespace.create(manifests.stateful_set("db", namespace.name, 0, {"data": "1Gi"}, namespace.default_class))
    for ordinal in range(3):
        namespace.bound_claim(f"data-db-{ordinal}", metadata={"labels": {"app": "db"}})
    with ApiProxy(namespace.server) as proxy:
        options = {"size": "2Gi", "claims_only": True, "dry_run": True, "image": manifests.RSYNC_IMAGE}
        assert (
            len(library.migrate("sts/db", kubeconfig=str(proxy.kubeconfig(namespace=namespace.name)), **options)) == 4
        )
    asked = [str(each.body) for each in proxy.seen if each.resource.startswith("selfsubject")]
    assert asked and len(asked) == len(set(asked))
