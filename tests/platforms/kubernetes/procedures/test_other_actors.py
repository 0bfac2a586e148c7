"""What a procedure says and refuses, and what others may do while it runs. No controller runs here."""

import pytest

import volgrow as library
from tests.platforms.kubernetes.procedures.moving import COPYING, assert_no_procedure
from tests.platforms.kubernetes.procedures.test_swap_recovery import bind, launch, let_go  # noqa: F401
from tests.support import manifests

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


def test_a_running_migration_has_warned_and_keeps_resize_and_autoscale_away(namespace, launch, volgrow, where):  # noqa: F811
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
