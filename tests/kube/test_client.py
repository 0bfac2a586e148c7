import asyncio
import threading

import pytest

from tests.support import api_proxy as faults
from tests.support.manifests import manifest, rule
from tests.support.programs import free_port
from tests.support.waiting import async_wait_for
from volgrow.core.errors import BadInput, ExitCode
from volgrow.kube import client as client_module
from volgrow.kube.client import PatchType
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Object, Part
from volgrow.kube.resources import CONFIG_MAPS, NAMESPACES, Json
from volgrow.kube.throttle import Lane, Limits
from volgrow.platforms.kubernetes.objects.minimal import PODS, PVCS, PVS, ConditionType

pytestmark = pytest.mark.root


class Count(Part, frozen=True):
    count: int = 0


class Counted(Object, frozen=True):
    """Does not fit a ConfigMap that has a count, since all of its values are text."""

    data: Count = Count()


def config_map(namespace, name, **data):
    return namespace.create(manifest("v1", "ConfigMap", name, namespace.name, data=data))


def names(listing):
    return [item.metadata.name for item in listing.items]


async def failure_of(request):
    with pytest.raises(ApiError) as caught:
        await request
    assert "\n" not in str(caught.value)
    return caught.value


async def test_claims_volumes_and_pods_are_decoded(client, namespace):
    made = namespace.bound_claim(volume={"spec": {"mountOptions": ["noatime"]}})
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": made["spec"] | {"volumeName": ""}}}}
    mounted = {"name": "data", "persistentVolumeClaim": {"claimName": "data", "readOnly": True}}
    namespace.pod("app", made, spec={"volumes": [mounted, {"name": "tmp", "emptyDir": {}}, scratch]})

    claim = await client.get(PVCS, "data", namespace.name)
    volume = await client.get(PVS, claim.spec.volume_name)
    pod = await client.get(PODS, "app", namespace.name)

    assert (claim.key, claim.status.phase, claim.status.capacity.storage) == (f"{namespace.name}/data", "Bound", "1Gi")
    assert (volume.spec.csi.driver, volume.spec.mount_options) == (namespace.driver, ("noatime",))
    assert volume.belongs_to(claim) and not volume.belongs_to(pod)
    assert [(used.claim_name, used.read_only) for used in pod.claims()] == [("data", True), ("app-scratch", False)]


@pytest.mark.parametrize(
    ("key", "attribute", "source"),
    [
        ("awsElasticBlockStore", "aws_elastic_block_store", {"volumeID": "vol-1", "fsType": "xfs"}),
        ("gcePersistentDisk", "gce_persistent_disk", {"pdName": "disk"}),
        ("azureFile", "azure_file", {"shareName": "share", "secretName": "secret", "secretNamespace": "there"}),
        ("cinder", "cinder", {"volumeID": "id"}),
        ("vsphereVolume", "vsphere_volume", {"volumePath": "[store] disk.vmdk"}),
        ("portworxVolume", "portworx_volume", {"volumeID": "id"}),
        ("azureDisk", "azure_disk", {"diskName": "d", "diskURI": "/subscriptions/s/disks/d", "kind": "Managed"}),
    ],
)
async def test_in_tree_sources_are_decoded(client, key, attribute, source):
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], key: source}
    volume = await client.create(PVS, manifest("v1", "PersistentVolume", "in-tree", spec=spec), dry_run=True)
    decoded = getattr(volume.spec, attribute)
    found = {getattr(decoded, name) for name in decoded.__struct_fields__}
    assert found >= {value for name, value in source.items() if name != "diskName"}


async def test_a_status_patch_keeps_other_writers_conditions(client, namespace):
    made = namespace.bound_claim()
    namespace.admin.patch_status(made, {"conditions": [{"type": "NodeResizeError", "status": "True"}]})
    body = {"status": {"conditions": [{"type": "Resizing", "status": "True"}]}}

    merged = await client.patch(PVCS, "data", namespace.name, body, subresource="status")
    replaced = await client.patch(PVCS, "data", namespace.name, body, PatchType.MERGE, subresource="status")

    assert merged.status.condition(ConditionType.NODE_RESIZE_ERROR) and merged.status.condition(ConditionType.RESIZING)
    assert not replaced.status.condition(ConditionType.NODE_RESIZE_ERROR)


async def test_stale_and_misdirected_writes_are_told_apart(client, namespace):
    made = config_map(namespace, "a")
    namespace.admin.patch(made, {"data": {"changed": "yes"}})
    version, uid = made["metadata"]["resourceVersion"], made["metadata"]["uid"]

    stale = await failure_of(client.patch(CONFIG_MAPS, "a", namespace.name, {"metadata": {"resourceVersion": version}}))
    other = await failure_of(client.patch(CONFIG_MAPS, "a", namespace.name, {"metadata": {"uid": "another"}}))

    assert (stale.is_conflict, stale.is_other_object, stale.exit_code) == (True, False, ExitCode.FAILED)
    assert (other.is_conflict, other.is_other_object) == (False, True)
    assert (await failure_of(client.delete(CONFIG_MAPS, "a", namespace.name, uid="another"))).is_conflict
    assert (await failure_of(client.delete(CONFIG_MAPS, "a", namespace.name, uid=uid, version=version))).is_conflict
    await client.delete(CONFIG_MAPS, "a", namespace.name, uid=uid)
    assert await client.find(CONFIG_MAPS, "a", namespace.name) is None


async def test_dry_runs_change_nothing(client, namespace):
    made = config_map(namespace, "a")
    await client.create(CONFIG_MAPS, {"metadata": {"name": "b"}}, namespace.name, dry_run=True)
    await client.patch(CONFIG_MAPS, "a", namespace.name, {"data": {"x": "1"}}, dry_run=True)
    await client.update(CONFIG_MAPS, "a", namespace.name, made | {"data": {"x": "1"}}, dry_run=True)
    await client.delete(CONFIG_MAPS, "a", namespace.name, uid=made["metadata"]["uid"], dry_run=True)
    assert namespace.list("ConfigMap") == [made]


async def test_names_cannot_reach_another_path(client, proxy):
    for name in ("", "..", "data/status", "a%2Fb", "a\nb", "x" * 254):
        with pytest.raises(BadInput):
            await client.get(PVCS, name, "default")
    assert await client.find(PVCS, "a b?watch=1#é", "default") is None
    assert [(seen.name, seen.query) for seen in proxy.seen] == [("a b?watch=1#é", {})]


@pytest.fixture
def three_pages(namespace, monkeypatch):
    monkeypatch.setattr(client_module, "_PAGE_SIZE", 2)
    return [config_map(namespace, name)["metadata"]["name"] for name in "abcde"]


async def test_a_list_is_consistent_and_paged(client, namespace, proxy, three_pages):
    proxy.inject(faults.before(lambda: config_map(namespace, "late")), verb="list", skip=1)
    assert names(await client.list(CONFIG_MAPS, namespace.name)) == three_pages
    assert [set(seen.query) for seen in proxy.seen] == [{"limit"}, {"limit", "continue"}, {"limit", "continue"}]


async def test_an_empty_page_does_not_end_a_list(client, namespace, proxy, three_pages):
    proxy.inject(faults.page(200, '{"metadata": {"continue": "more"}, "items": []}'), verb="list")
    proxy.inject(faults.page(200, '{"metadata": {}, "items": [{"metadata": {"name": "z"}}]}'), verb="list")
    assert names(await client.list(CONFIG_MAPS, namespace.name)) == ["z"]


@pytest.mark.parametrize(("expiries", "last_query"), [(1, {"limit", "continue"}), (2, set())])
async def test_an_expired_page_token_restarts_the_list(client, namespace, proxy, three_pages, expiries, last_query):
    proxy.inject(faults.gone, when=lambda seen: "continue" in seen.query, times=expiries)
    assert names(await client.list(CONFIG_MAPS, namespace.name)) == three_pages
    assert set(proxy.seen[-1].query) == last_query


async def test_an_undecodable_object_blocks_no_other(client, namespace):
    config_map(namespace, "good")
    config_map(namespace, "odd", count="many")
    listing = await client.list(CONFIG_MAPS.read_as(Counted), namespace.name)
    assert names(listing) == ["good"]
    assert [(each.key, "count" in each.problem) for each in listing.undecodable] == [(f"{namespace.name}/odd", True)]


async def test_a_watch_carries_long_lines_and_unicode_line_breaks(client, namespace):
    version = (await client.list(CONFIG_MAPS, namespace.name)).version
    text = "a\u0085b\u2028c" + "<" * 900_000  # the server escapes each "<" in six bytes
    config_map(namespace, "big", text=text)
    events = client.watch(CONFIG_MAPS.read_as(Json), namespace.name, version=version)
    event = await anext(events)
    await events.aclose()
    assert (event.object["data"]["text"], event.version) == (text, event.object["metadata"]["resourceVersion"])


async def test_retry_after_is_obeyed_a_bounded_number_of_times(client, proxy):
    proxy.inject(faults.throttled)
    started = asyncio.get_running_loop().time()
    assert (await client.get(NAMESPACES, "default")).metadata.name == "default"
    assert asyncio.get_running_loop().time() - started >= 1

    busy = proxy.inject(faults.answer(503, "ServiceUnavailable", retry_after=0), times=99)
    assert (await failure_of(client.get(NAMESPACES, "default"))).is_transient
    assert busy.fired == 11


async def test_a_read_is_repeated_after_a_reset(client, proxy):
    proxy.inject(faults.reset, times=3)
    assert await client.get_text("/readyz") == "ok"


async def test_a_write_whose_reply_is_lost_is_not_repeated(client, namespace, proxy):
    proxy.inject(faults.lose_reply)
    error = await failure_of(client.create(CONFIG_MAPS, {"metadata": {"generateName": "a"}}, namespace.name))
    assert error.may_have_applied and "may have been applied" in str(error)
    assert len(namespace.list("ConfigMap")) == 1


async def test_a_silent_server_meets_the_deadline(connect, proxy):
    client = await connect(Limits(request_seconds=0.5))
    proxy.inject(faults.silence)
    error = await failure_of(client.get(NAMESPACES, "default"))
    assert str(error) == f"cannot reach Kubernetes at {proxy.url}: it did not answer in time"


async def test_an_unreachable_server_is_one_plain_line(connect, api_server):
    url = f"https://127.0.0.1:{free_port()}"
    client = await connect(kubeconfig=api_server.write_kubeconfig("nowhere", "token", url=url))
    error = await failure_of(client.create(CONFIG_MAPS, {}, "default"))
    assert str(error) == f"cannot reach Kubernetes at {url}: connection refused"
    assert (error.exit_code, error.may_have_applied) == (ExitCode.CANNOT_LOOK, False)


async def test_a_missing_permission_is_named_and_logged_once(connect, namespace, caplog):
    account = namespace.account([rule("persistentvolumeclaims", "get")])
    client = await connect(kubeconfig=account.kubeconfig)

    read = await failure_of(client.list(PODS))
    write = await failure_of(client.patch(PVCS, "data", namespace.name, {}, subresource="status"))
    for error in (read, write, read, write):
        client.report(error)

    assert str(read) == f"{account.user} may not list pods across the cluster; grant that permission"
    assert (read.exit_code, write.exit_code) == (ExitCode.CANNOT_LOOK, ExitCode.FAILED)
    assert [record.permission for record in caplog.records] == ["list pods", "patch persistentvolumeclaims/status"]


async def test_a_proxys_page_is_kept_without_markup_or_the_token(client, proxy, api_server):
    proxy.inject(faults.page(502, f"<html>\n<h1>Bad \x1b[31mGateway</h1>Bearer {api_server.token}</html>"))
    error = await failure_of(client.list(PODS))
    assert (error.status, str(error)) == (502, r"cannot list pods: HTTP 502: Bad \x1b[31mGateway Bearer [REDACTED]")


async def test_a_login_page_with_status_200_is_an_error(client, proxy):
    proxy.inject(faults.page(200, "<html>Please sign in</html>"))
    assert "not what Kubernetes sends" in str(await failure_of(client.list(PODS)))


async def test_watches_and_the_lease_do_not_wait_behind_workers(connect, namespace, proxy, spawn):
    client = await connect(Limits(in_flight=2))
    version = config_map(namespace, "a")["metadata"]["resourceVersion"]
    config_map(namespace, "b")
    released = threading.Event()
    held = proxy.inject(faults.hold(released), name="a", times=99)
    workers = [spawn(client.get(CONFIG_MAPS, "a", namespace.name)) for _ in range(5)]
    await async_wait_for(lambda: held.fired == 2)

    assert await client.get(CONFIG_MAPS, "b", namespace.name, lane=Lane.URGENT)
    events = client.watch(CONFIG_MAPS, namespace.name, version=version)
    assert (await anext(events)).object.metadata.name == "b"
    await events.aclose()

    assert held.fired == 2
    released.set()
    assert len(await asyncio.gather(*workers)) == 5


async def test_an_impatient_create_reports_a_429_at_once(client, namespace, proxy):
    proxy.inject(faults.answer(429, "TooManyRequests", retry_after=1), verb="create")
    with pytest.raises(ApiError) as refusal:
        await client.create(CONFIG_MAPS, {"metadata": {"name": "once"}}, namespace.name, patient=False)
    assert refusal.value.status == 429 and len(proxy.seen) == 1


async def test_an_authorizer_that_overrules_rbac_is_quoted(client, proxy):
    denial = 'User "me" cannot list resource "pods" in API group "" at the cluster scope: GKE Warden authz [denied]'
    proxy.inject(faults.answer(403, "Forbidden", f"pods is forbidden: {denial}"))
    with pytest.raises(ApiError, match=r"across the cluster; the server says: GKE Warden authz .denied.$"):
        await client.list(PODS)
