import re
import threading

import pytest

from tests.support import api_proxy as faults
from tests.support.manifests import rule
from tests.support.waiting import async_wait_for
from volgrow.core.retry import Backoff
from volgrow.kube import events as events_module
from volgrow.kube.events import EventRecorder
from volgrow.kube.objects import Metadata, Object
from volgrow.kube.resources import NAMESPACES
from volgrow.platforms.kubernetes.objects.minimal import PVCS

pytestmark = pytest.mark.root


@pytest.fixture
def claim(namespace):
    return Object(Metadata("data", namespace.name, "uid-1", "7"))


def counts(namespace):
    return {event["message"]: event["count"] for event in namespace.events()}


async def test_events_have_upstreams_shape_and_need_only_its_role(connect, namespace, claim):
    account = namespace.account([rule("events", "create patch")])
    async with EventRecorder(await connect(kubeconfig=account.kubeconfig), "external-resizer x") as events:
        events.warning(PVCS, claim, "VolumeResizeFailed", "no room")

    (event,) = namespace.events()
    assert re.fullmatch(r"data\.[0-9a-f]{16}", event["metadata"]["name"])
    assert event["involvedObject"] == {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "namespace": namespace.name,
        "name": "data",
        "uid": "uid-1",
        "resourceVersion": "7",
    }
    assert (event["type"], event["reason"], event["count"]) == ("Warning", "VolumeResizeFailed", 1)
    assert event["source"]["component"] == event["reportingComponent"] == "external-resizer x"
    assert event["firstTimestamp"] and event["lastTimestamp"]


async def test_a_repeat_raises_the_count_even_after_the_event_expired(client, namespace, proxy, claim):
    async with EventRecorder(client, "test") as events:
        for count in (1, 2):
            events.normal(PVCS, claim, "Resizing", "again")
            await async_wait_for(lambda count=count: counts(namespace) == {"again": count})
        namespace.admin.delete(namespace.events()[0])
        events.normal(PVCS, claim, "Resizing", "again")
    assert counts(namespace) == {"again": 3}
    assert [seen.verb for seen in proxy.seen] == ["create", "patch", "patch", "create"]


async def test_similar_events_are_combined_from_the_tenth(client, namespace, claim):
    async with EventRecorder(client, "test") as events:
        for number in range(1, 13):
            events.warning(PVCS, claim, "VolumeResizeFailed", f"request {number}")
    assert counts(namespace) == {f"request {n}": 1 for n in range(1, 10)} | {
        "(combined from similar events): request 12": 3
    }


async def test_a_noisy_object_is_limited_for_each_severity(client, namespace, claim):
    async with EventRecorder(client, "test") as events:
        for number in range(40):
            events.warning(PVCS, claim, f"Reason{number}", "noise")
        events.normal(PVCS, claim, "VolumeResizeSuccessful", "done")
    assert sorted(event["type"] for event in namespace.events()) == ["Normal"] + ["Warning"] * 25


async def test_no_event_is_dropped_in_a_burst(connect, namespace, monkeypatch):
    monkeypatch.setattr(events_module, "_FLUSH_SECONDS", 200)
    async with EventRecorder(await connect(kubeconfig=namespace.kubeconfig), "test") as events:
        for number in range(2000):
            events.normal(PVCS, Object(Metadata(f"c{number}", namespace.name, str(number))), "Resizing", "burst")
    assert len(namespace.events()) == 2000


async def test_events_wait_for_the_work_but_not_for_ever(client, namespace, proxy, claim, spawn):
    released = threading.Event()
    held = proxy.inject(faults.hold(released), resource="namespaces")
    work = spawn(client.get(NAMESPACES, "default"))
    await async_wait_for(lambda: held.fired)
    async with EventRecorder(client, "test") as events:
        recorded_at = work.get_loop().time()
        events.normal(PVCS, claim, "Resizing", "later")
        await async_wait_for(lambda: proxy.requests(resource="events"))
        assert work.get_loop().time() - recorded_at >= 2 and not work.done()
    released.set()


@pytest.mark.parametrize("fault", [faults.lose_reply, faults.reset, faults.answer(500, "InternalError")])
async def test_a_failed_send_ends_as_one_event(client, namespace, proxy, claim, fault, monkeypatch):
    monkeypatch.setattr(events_module, "_BACKOFF", Backoff(0.01, 0.01))
    proxy.inject(fault)
    async with EventRecorder(client, "test") as events:
        events.normal(PVCS, claim, "Resizing", "once")
    assert [event["count"] for event in namespace.events()] == [1]


async def test_a_dead_server_cannot_hold_up_shutdown_or_fill_memory(client, proxy, claim, monkeypatch, caplog):
    monkeypatch.setattr(events_module, "_FLUSH_SECONDS", 0.05)
    monkeypatch.setattr(events_module, "_MAX_UNSENT", 3)
    silent = proxy.inject(faults.silence, times=99)
    async with EventRecorder(client, "test") as events:
        for number in range(10):
            events.normal(PVCS, claim, f"Reason{number}", "lost")
        await async_wait_for(lambda: silent.fired)
    assert [(record.message.split()[0], getattr(record, "events", None)) for record in caplog.records] == [
        ("Dropping", None),
        ("Stopping", 3),
    ]
