"""The checks before a claim is edited, and the edit itself, on a real API server."""

import asyncio
from contextlib import aclosing
from datetime import datetime, timedelta
from functools import partial

import pytest

from tests.support.api_proxy import ApiProxy, answer, before, lose_reply
from tests.support.manifests import claim as claim_manifest
from tests.support.manifests import manifest, node_affinity, rule
from volgrow.core.errors import NotFound, Refused
from volgrow.core.retry import Backoff
from volgrow.core.sizes import GIB
from volgrow.core.targets import Scope
from volgrow.diagnosis.diagnose import diagnose
from volgrow.platforms.kubernetes.pvc import platform as claim_platform
from volgrow.service import clock
from volgrow.workflow.platform import PlatformOptions

pytestmark = pytest.mark.root


def opened(kubeconfig):
    return claim_platform.open_platform(Scope(kubeconfig=str(kubeconfig)), PlatformOptions(read_usage=False))


def requested(namespace, claim):
    return namespace.admin.get(claim)["spec"]["resources"]["requests"]["storage"]


def unbound(namespace):
    return namespace.create(claim_manifest("data", namespace.name, "1Gi", namespace.default_class))


def in_fixed_class(namespace):
    return namespace.bound_claim(storage_class=namespace.storage_class(allowVolumeExpansion=False))


def over_quota(namespace):
    claim, hard = namespace.bound_claim(), {"requests.storage": "2Gi"}
    quota = namespace.create(manifest("v1", "ResourceQuota", "storage", namespace.name, spec={"hard": hard}))
    namespace.admin.patch_status(quota, {"hard": hard, "used": {"requests.storage": "1Gi"}})
    return claim


def over_limit_range(namespace):
    limits = [{"type": "PersistentVolumeClaim", "max": {"storage": "2Gi"}}]
    namespace.create(manifest("v1", "LimitRange", "storage", namespace.name, spec={"limits": limits}))
    return namespace.bound_claim()


def naming_a_secret(namespace):
    reference = {"namespace": namespace.name, "name": "key"}
    return namespace.bound_claim(volume={"spec": {"csi": {"controllerExpandSecretRef": reference}}})


def older_than_its_secret(namespace):
    prefix = "csi.storage.k8s.io/controller-expand-secret"
    parameters = {f"{prefix}-name": "key", f"{prefix}-namespace": "kube-system"}
    return namespace.bound_claim(storage_class=namespace.storage_class(parameters=parameters))


def without_a_driver(kind, source):
    def make(namespace):
        spec = {"csi": None, kind: source, "nodeAffinity": node_affinity(["node1"])}
        fixed = namespace.storage_class(allowVolumeExpansion=False)  # allowing it must not be the advice
        return namespace.bound_claim(storage_class=fixed, volume={"spec": spec})

    return make


def bound_elsewhere(namespace):
    return namespace.bound_claim(volume={"spec": {"claimRef": {"uid": "another"}}})


@pytest.mark.parametrize(
    ("make", "cause", "words"),
    [
        (unbound, "claim-not-bound", "it is Pending"),
        (in_fixed_class, "class-not-expandable", "patch storageclass test-"),
        (lambda namespace: namespace.bound_claim(storage_class="gone"), "class-missing", "StorageClass named gone"),
        (lambda namespace: namespace.bound_claim(storage_class=""), "class-missing", "rebind --class"),
        (over_quota, "quota-exceeded", "limited: requests.storage=2Gi"),
        (over_limit_range, "quota-exceeded", "is 2Gi, but request is 3Gi"),
        (naming_a_secret, "expand-secret-missing", "in namespace test-"),
        (older_than_its_secret, "expand-secret-missing", '"namespace":"kube-system","name":"key"'),
        (bound_elsewhere, "binding-mismatch", "UID another"),
        (without_a_driver("local", {"path": "/mnt/a"}), "volume-not-expandable", "migrate pvc/data --size 3GiB"),
        (without_a_driver("nfs", {"server": "nas", "path": "/a"}), "size-not-enforced", "Grow the share"),
    ],
)
async def test_a_request_that_cannot_work_is_refused_before_the_edit(namespace, make, cause, words):
    claim = make(namespace)
    async with opened(namespace.kubeconfig) as platform:
        (view,) = await platform.views("data")
        # Admission works from caches, which take a moment to hold a new quota.
        with pytest.raises(Refused) as refused:
            await _check_until_refused(platform, view)
    assert refused.value.cause == cause and words in str(refused.value)
    assert requested(namespace, claim) == "1Gi"


async def _check_until_refused(platform, view):
    for _ in range(300):
        await platform.check(view, 3 * GIB)
        await asyncio.sleep(0.1)


async def test_a_request_may_be_lowered_but_not_to_the_capacity(namespace):
    namespace.request_size(namespace.bound_claim(), "100Gi")
    async with opened(namespace.kubeconfig) as platform:
        (view,) = await platform.views("data")
        await platform.check(view, GIB + 1)
        with pytest.raises(Refused, match="must stay above") as refused:
            await platform.check(view, GIB)
    assert refused.value.cause == "shrink-refused"


async def test_a_cluster_that_cannot_lower_a_request_says_so(namespace):
    namespace.request_size(namespace.bound_claim(), "100Gi")
    with ApiProxy(namespace.server) as proxy:
        proxy.inject(answer(422, "Invalid", "Forbidden: field can not be less than previous value"), verb="patch")
        async with opened(proxy.kubeconfig(namespace=namespace.name)) as platform:
            with pytest.raises(Refused) as refused:
                await platform.check((await platform.views("data"))[0], 2 * GIB)
    assert refused.value.cause == "recovery-unavailable"


async def test_a_secret_that_we_may_not_read_does_not_block_the_request(namespace):
    claim = naming_a_secret(namespace)
    account = namespace.account([rule("persistentvolumes", "get")], [rule("persistentvolumeclaims", "get patch")])
    async with opened(account.kubeconfig) as platform:
        (view,) = await platform.views("data")
        await platform.check(view, 2 * 10**9)
        await platform.request(view, 2 * 10**9)
    assert ("get", "secrets") in account.refusals()
    assert requested(namespace, claim) == "2G"


async def test_an_unrelated_edit_does_not_stop_a_request_but_another_request_does(namespace):
    claim = namespace.bound_claim()
    async with opened(namespace.kubeconfig) as platform:
        (view,) = await platform.views("data")
        namespace.admin.patch(claim, {"metadata": {"labels": {"team": "shop"}}})
        with pytest.raises(Refused, match="changed meanwhile"):
            await platform.annotating({"decided": "earlier"}).request(view, 5 * GIB)
        await platform.request(view, 5 * GIB)
        with pytest.raises(Refused, match="someone else asked for 5GiB"):
            await platform.request(view, 2 * GIB)
    assert requested(namespace, claim) == "5Gi"


async def test_a_namesake_of_the_claim_is_never_grown(namespace):
    claim = namespace.bound_claim()
    async with opened(namespace.kubeconfig) as platform:
        (view,) = await platform.views("data")
        namespace.admin.delete(namespace.volume_of(claim))
        namespace.admin.delete(claim)
        namespace.bound_claim()
        with pytest.raises(Refused, match="created again"):
            await platform.request(view, 2 * GIB)
    assert requested(namespace, claim) == "1Gi"


async def test_a_request_whose_reply_was_lost_counts(namespace):
    namespace.bound_claim()
    with ApiProxy(namespace.server) as proxy:
        proxy.inject(lose_reply, verb="patch")
        async with opened(proxy.kubeconfig(namespace=namespace.name)) as platform:
            view = await platform.request((await platform.views("data"))[0], 2 * GIB)
    assert view.requested_bytes == 2 * GIB and len(proxy.requests(verb="patch")) == 1


async def test_a_wrong_clock_does_not_make_a_new_request_look_neglected(namespace, monkeypatch):
    class AnHourAhead(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(hours=1)

    monkeypatch.setattr(clock, "datetime", AnHourAhead)
    namespace.bound_claim()
    async with opened(namespace.kubeconfig) as platform:
        view = await platform.request((await platform.views("data"))[0], 2 * GIB)
    assert diagnose(view).state == "growing"


async def test_following_hears_of_a_change_through_its_watch(namespace, monkeypatch):
    monkeypatch.setattr(claim_platform, "_POLL_SECONDS", 3600)
    monkeypatch.setattr(claim_platform, "_LOOK_AGAIN", Backoff(3600, 3600))
    claim = namespace.request_size(namespace.bound_claim(), "2Gi")
    grow = partial(namespace.admin.patch_status, claim, {"capacity": {"storage": "2Gi"}})
    with ApiProxy(namespace.server) as proxy:
        proxy.inject(before(grow), verb="watch")
        async with (
            asyncio.timeout(60),
            opened(proxy.kubeconfig(namespace=namespace.name)) as platform,
            aclosing(platform.follow(*await platform.views("data"))) as views,
        ):
            assert [(await anext(views)).capacity_bytes for _ in range(2)] == [GIB, 2 * GIB]


async def test_following_works_without_the_right_to_watch_and_ends_if_the_claim_goes(namespace):
    claim = namespace.request_size(namespace.bound_claim(), "2Gi")
    account = namespace.account(namespace_rules=[rule("persistentvolumeclaims", "get")])
    async with (
        opened(account.kubeconfig) as platform,
        aclosing(platform.follow(*await platform.views("data"))) as views,
    ):
        assert (await anext(views)).capacity_bytes == GIB
        namespace.admin.patch_status(claim, {"capacity": {"storage": "2Gi"}})
        assert (await anext(views)).capacity_bytes == 2 * GIB
        namespace.admin.delete(claim)
        with pytest.raises(NotFound):
            await anext(views)
