"""The rules by which a PVC is deleted and its pods are held, with no cluster. The other tests here use a real one."""

import itertools
from contextlib import suppress

import pytest

from tests.platforms.kubernetes.procedures.memory_server import NAMESPACE, MemoryServer
from tests.support import manifests
from volgrow.core.errors import Refused
from volgrow.kube.cache import Lister
from volgrow.kube.errors import ApiError
from volgrow.platforms.kubernetes.objects.full import PVCS, PVS
from volgrow.platforms.kubernetes.procedures.holds import FINALIZER, FinalizerHold, PolicyHold
from volgrow.platforms.kubernetes.procedures.replace_pvc import Swap
from volgrow.platforms.kubernetes.procedures.retained_pvs import KeptFields, RecordedPv, SwapAnnotation
from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform
from volgrow.workflow.procedure import NotYet

CLAIMS, VOLUMES, BINDINGS = "persistentvolumeclaims", "persistentvolumes", "validatingadmissionpolicybindings"
DELETION = ("DELETE", CLAIMS, "data")
CLAIM = manifests.claim("data", NAMESPACE, "1Gi", "slow", spec={"volumeName": "old"})


class Killed(Exception):
    pass


def named(name, **fields):
    return manifests.merged({"metadata": {"name": name}}, fields)


def policy(value):
    return {"persistentVolumeReclaimPolicy": value}


@pytest.fixture
def server():
    return server_with_a_claim()


def server_with_a_claim():
    server = MemoryServer()
    claim = server.put(CLAIMS, CLAIM)
    server.put(VOLUMES, manifests.volume_for(claim, "old", "driver", "disk", "1Gi", spec=policy("Delete")))
    return server


async def rebind_steps(server):
    pvc, pv = await server.client.get(PVCS, "data", NAMESPACE), RecordedPv.of(await server.client.get(PVS, "old"))
    fields = {"old_uid": pvc.metadata.uid, "kept": KeptFields.of(pvc), "source": pv, "target": pv, "class_name": "fast"}
    annotation = SwapAnnotation(kind="rebind", namespace=NAMESPACE, claim="data", **fields)
    swap = Swap(PvcPlatform(Lister(server.client)), annotation, print, ())
    return [swap.retain_step(), *swap.stop_steps([]), *swap.replace_steps("create it")]


async def take(steps):
    for step in steps:
        if not (step.is_done and await step.is_done()):
            await step.act()


async def undo(steps):
    for step in reversed(steps):
        if step.undo:
            await step.undo()


def until_the_deletion(steps):
    place = next(number for number, step in enumerate(steps) if step.sentence == "delete the PVC")
    return steps[:place], steps[place:]


def assert_at_home(server, class_name):
    pvc, pv = server.objects[CLAIMS, "data"], server.objects[VOLUMES, "old"]
    assert (pvc["status"]["phase"], pvc["spec"]["storageClassName"]) == ("Bound", class_name)
    assert pv["spec"]["persistentVolumeReclaimPolicy"] == "Delete" and not pv["metadata"].get("annotations")
    assert len(server.objects) == 2


async def test_whichever_write_is_the_last_the_pv_survives_and_the_claim_returns_to_it():
    for last in itertools.count():
        server = server_with_a_claim()
        steps = await rebind_steps(server)

        def die(*_, server=server, last=last):
            if len(server.writes) == last:
                raise Killed

        server.before_write = die
        with suppress(Killed):
            await take(steps)
            break
        assert (VOLUMES, "old") in server.objects, server.writes
        server.before_write = lambda *_: None
        commit = next(step for step in steps if step.commits)
        is_committed = await commit.is_done()
        await (take(steps[steps.index(commit) :]) if is_committed else undo(steps))
        assert_at_home(server, "fast" if is_committed else "slow")
    assert DELETION in server.writes[: last - 1]
    assert_at_home(server, "fast")


INTERFERENCES = {
    "the hold is lifted": lambda server: [server.remove(BINDINGS, name) for name in server.all(BINDINGS)],
    "a pod appears": lambda server: server.put("pods", manifests.pod("late", NAMESPACE, [CLAIM])),
    "the PV is being deleted": lambda server: server.put(
        VOLUMES, named("old", metadata={"deletionTimestamp": "2030-01-01T00:00:00Z"})
    ),
    "the PV is given to another claim": lambda server: server.put(
        VOLUMES, named("old", spec={"claimRef": {"name": "other"}})
    ),
}


@pytest.mark.parametrize("event", INTERFERENCES)
async def test_the_pvc_is_not_deleted_if_meanwhile(server, event):
    before, rest = until_the_deletion(await rebind_steps(server))
    await take(before)
    INTERFERENCES[event](server)
    with pytest.raises(Refused):
        await take(rest)
    assert DELETION not in server.writes


async def test_a_policy_that_is_put_back_to_delete_is_retained_again_before_the_pvc_goes(server):
    before, rest = until_the_deletion(await rebind_steps(server))
    await take(before)
    server.put(VOLUMES, named("old", spec=policy("Delete")))
    await take(rest)
    assert_at_home(server, "fast")


async def test_a_pvc_that_changes_at_the_last_moment_is_not_deleted(server):
    def relabel(*write):
        if write == DELETION:
            server.put(CLAIMS, named("data", metadata={"labels": {"new": "label"}}))

    server.before_write = relabel
    with pytest.raises((ApiError, NotYet)):
        await take(await rebind_steps(server))
    assert server.objects[CLAIMS, "data"]["metadata"]["labels"] == {"new": "label"}


async def test_a_strangers_pvc_of_that_name_is_left_alone_with_the_pv_retained_and_the_pods_held(server):
    steps = await rebind_steps(server)
    before, (deletion, *rest) = until_the_deletion(steps)
    await take([*before, deletion])
    stranger = server.put(CLAIMS, manifests.claim("data", NAMESPACE, "1Gi", "slow"))
    for way in (take(rest), undo(steps)):
        with pytest.raises(Refused, match="someone else has created"):
            await way
    assert server.objects[CLAIMS, "data"] == stranger and server.all(BINDINGS)
    assert server.objects[VOLUMES, "old"]["spec"]["persistentVolumeReclaimPolicy"] == "Retain"


async def test_a_hold_that_another_run_left_does_not_count_since_it_may_be_about_to_expire(server):
    theirs, ours = (PolicyHold(server.client, NAMESPACE, "data") for _ in range(2))
    await theirs.place()
    await ours.renew()
    assert await theirs.is_placed() and not await ours.is_placed()
    await ours.place()
    assert await ours.is_placed()
    await theirs.release()
    assert await ours.is_released() and not await ours.is_placed()


async def test_a_finalizer_holds_only_this_claims_replicas_and_leaves_other_finalizers(server):
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "1", "controller": True}
    metadata = {"ownerReferences": [owner], "finalizers": ["theirs"]}
    server.put("pods", manifests.pod("db-0", NAMESPACE, [CLAIM], metadata=metadata))
    server.put("pods", manifests.pod("db-1", NAMESPACE, [], metadata=metadata))
    hold = FinalizerHold(server.client, NAMESPACE, "data")

    def finalizers():
        return [pod["metadata"]["finalizers"] for pod in server.all("pods").values()]

    await hold.place()
    assert finalizers() == [["theirs", FINALIZER], ["theirs"]]
    await hold.release()
    assert finalizers() == [["theirs"], ["theirs"]]
