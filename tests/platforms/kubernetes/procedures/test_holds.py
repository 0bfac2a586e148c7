"""What the procedures share, on the real cluster."""

import asyncio
from datetime import timedelta
from functools import partial

import pytest

from tests.support import manifests
from tests.support.admin_client import ApiError
from tests.support.waiting import async_wait_for
from volgrow.core.errors import Refused
from volgrow.kube.client import ApiClient
from volgrow.kube.kubeconfig import load_config
from volgrow.platforms.kubernetes.procedures.controllers import check_recreated, wait_until_ready
from volgrow.platforms.kubernetes.procedures.eviction import dry_run_eviction, stop_pods
from volgrow.platforms.kubernetes.procedures.helper_pod import (
    PodPlacement,
    PodSettings,
    dry_run_helper,
    helper_manifest,
    helper_name,
    remove_helper,
    start_helper,
)
from volgrow.platforms.kubernetes.procedures.holds import HoldKind, PolicyHold, choose_hold, hold_of
from volgrow.platforms.kubernetes.procedures.pods import attached_nodes, pods_using

pytestmark = pytest.mark.root


def client_of(account):
    return ApiClient(load_config(str(account.kubeconfig)))


def admits(namespace, manifest):
    path = f"/api/v1/namespaces/{namespace.name}/{manifest['kind'].lower()}s?dryRun=All"
    try:
        return bool(namespace.admin.request("POST", path, manifest))
    except ApiError as error:
        if "volgrow holds pvc/data" not in str(error):
            raise
        return False


async def is_detached(client, volume):
    return not await attached_nodes(client, volume)


async def test_each_hold_keeps_a_replica_away_until_it_is_released(workload):
    csi = workload.start_driver(attaches=True)
    workload.running_stateful_set("db", 1)
    volume = workload.list("PersistentVolumeClaim")[0]["spec"]["volumeName"]
    for account, kind in ((workload, HoldKind.POLICY), (workload.editor(), HoldKind.FINALIZER)):
        async with client_of(account) as client, client_of(workload) as admin:
            [pod] = await pods_using(client, workload.name, "data-db-0")
            assert await check_recreated(client, [pod], "data-db-0") == await dry_run_eviction(client, [pod]) == []
            assert await choose_hold(client, workload.name, "data-db-0", [pod], None) is kind
            hold, evicted = hold_of(kind, client, workload.name, "data-db-0"), []
            assert not await hold.is_placed()
            await hold.place()
            await stop_pods(hold, print, evicted.append)
            await async_wait_for(partial(is_detached, admin, volume))
            assert [each.name for each in evicted] == ["db-0"] and not csi.attachments()
            assert await hold.is_placed() and not await hold.is_released()
            assert all(each.is_stopped for each in await pods_using(client, workload.name, "data-db-0"))

            await hold.release()
            await wait_until_ready(client, workload.name, "data-db-0", 1, print)
            assert await hold.is_released()
            assert not workload.list("StatefulSet", "apps/v1")[0]["metadata"].get("annotations")


async def test_a_policy_expires_unless_it_is_renewed(namespace):
    pod = manifests.pod("app", namespace.name, [namespace.bound_claim("data")])
    async with client_of(namespace) as client:
        hold = PolicyHold(client, namespace.name, "data", timedelta(seconds=8))
        await hold.place()
        assert not admits(namespace, pod)
        assert admits(namespace, manifests.pod("other", namespace.name, []))
        path = f"/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/{hold.name}"
        first = namespace.admin.get(path)["spec"]
        async with hold.renewed():
            await async_wait_for(lambda: namespace.admin.get(path)["spec"] != first, "a later deadline")
        await async_wait_for(lambda: admits(namespace, pod), "the hold to expire")
        assert not await hold.is_placed() and not await hold.is_released()
        await hold.release()


async def test_the_guard_on_the_name_outlasts_the_hold_on_pods_and_admits_helpers(namespace):
    empty = manifests.claim("data", namespace.name, "1Gi", "any")
    restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    namespace.admin.patch(f"/api/v1/namespaces/{namespace.name}", restricted)
    async with client_of(namespace) as client:
        await PolicyHold(client, namespace.name, "data").place()
        hold = PolicyHold(client, namespace.name, "data", timedelta(seconds=4), guards_name=True)
        assert admits(namespace, empty) and not await hold.is_placed()
        await hold.place()
        while await hold.is_placed():
            await asyncio.sleep(0.2)
        await hold.renew()  # too late, which must not hide the gap
        assert not await hold.is_placed() and not admits(namespace, empty)
        await hold.place()
        assert not admits(namespace, empty)
        assert admits(namespace, manifests.merged(empty, {"spec": {"volumeName": "kept"}}))

        name = helper_name("finish", "data")
        helper = helper_manifest(name, PodSettings(manifests.IMAGE), PodPlacement(), ["true"], {"/data": "data"}, 60)
        first = await start_helper(client, namespace.name, helper, print)
        assert (await start_helper(client, namespace.name, helper, print)).metadata.uid != first.metadata.uid
        assert await pods_using(client, namespace.name, "data") == []
        await remove_helper(client, namespace.name, name, print)
        as_root = helper_manifest(
            name, PodSettings(manifests.IMAGE), PodPlacement(), ["true"], {"/data": "data"}, 60, root_with=["CHOWN"]
        )
        with pytest.raises(Refused, match="PodSecurity"):
            await dry_run_helper(client, namespace.name, as_root)
        await hold.release()
        assert admits(namespace, empty) and not namespace.list("Pod")


async def test_pods_that_would_not_come_back_or_cannot_be_held_are_refused(namespace):
    namespace.pod("bare", namespace.bound_claim("data"))
    ordered = manifests.stateful_set("db", namespace.name, 2, {}, "any", spec={"podManagementPolicy": "OrderedReady"})
    uid = namespace.create(ordered)["metadata"]["uid"]
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": uid, "controller": True}
    namespace.pod("db-1", namespace.bound_claim("second"), metadata={"ownerReferences": [owner]})
    async with client_of(namespace.editor()) as client:
        bare = await pods_using(client, namespace.name, "data")
        with pytest.raises(Refused, match="nothing would create it again"):
            await check_recreated(client, bare, "data")
        with pytest.raises(Refused, match=r"create validatingadmissionpolicies.*bare is not one"):
            await choose_hold(client, namespace.name, "data", bare, None)
        with pytest.raises(Refused, match="while db-0 is not ready"):
            await check_recreated(client, await pods_using(client, namespace.name, "second"), "second")


async def test_budgets_are_waited_for_and_two_are_refused(workload):
    workload.start_driver()
    workload.running_deployment("web", workload.claim("data"))
    budget = workload.create(manifests.disruption_budget("web", workload.name, maxUnavailable=0))
    await async_wait_for(lambda: workload.admin.get(budget)["status"].get("observedGeneration"))
    second = manifests.disruption_budget("web", workload.name, maxUnavailable=1)
    second = workload.create(manifests.merged(second, {"metadata": {"name": "second"}}))
    async with client_of(workload) as client:
        pods = await pods_using(client, workload.name, "data")
        with pytest.raises(Refused, match="more than one PodDisruptionBudget"):
            await dry_run_eviction(client, pods)
        workload.admin.delete(second)
        hold, told = PolicyHold(client, workload.name, "data"), []
        await hold.place()
        stopping = asyncio.create_task(stop_pods(hold, told.append, until_gone=True))
        await async_wait_for(lambda: told)
        assert "PodDisruptionBudget" in told[0] and (await pods_using(client, workload.name, "data"))[0].is_ready
        workload.admin.delete(budget)
        await stopping
        assert not workload.list("Pod")
        await hold.release()
        await wait_until_ready(client, workload.name, "data", 1, print)


async def test_a_hold_goes_with_its_namespace(workload):
    doomed = workload.create(manifests.manifest("v1", "Namespace", f"{workload.name}-doomed"))["metadata"]["name"]
    async with client_of(workload) as client:
        hold = PolicyHold(client, doomed, "data", guards_name=True)
        await hold.place()
        workload.admin.request("DELETE", f"/api/v1/namespaces/{doomed}")
        await async_wait_for(hold.is_released, "the garbage collector")
