import asyncio

import pytest

from tests.kube.test_client import Counted, config_map
from tests.support import api_proxy as faults
from tests.support.waiting import async_wait_for
from volgrow.core.retry import Backoff
from volgrow.kube import informer as cache_module
from volgrow.kube.errors import ApiError
from volgrow.kube.informer import Informer
from volgrow.kube.resources import CONFIG_MAPS
from volgrow.kube.throttle import Limits

pytestmark = pytest.mark.root


class Watched:
    """A running cache of one namespace's ConfigMaps, and the changes that it has reported."""

    def __init__(self, client, namespace):
        self.changes = []
        self.namespace = namespace
        self.cache = Informer(client, CONFIG_MAPS.read_as(Counted), namespace.name, on_change=self.note)

    def note(self, old, new):
        self.changes.append(("changed" if old and new else "added" if new else "deleted", (new or old).metadata.name))

    def get(self, name):
        return self.cache.get(f"{self.namespace.name}/{name}")

    async def catch_up(self):
        """Return the changes so far, once the watch has delivered everything that has happened."""
        marker = config_map(self.namespace, f"marker-{len(self.changes)}")["metadata"]["name"]
        await async_wait_for(lambda: self.get(marker))
        return [change for change in self.changes if not change[1].startswith("marker")]


@pytest.fixture
def watch(client, namespace, spawn, monkeypatch):
    monkeypatch.setattr(cache_module, "_BACKOFF", Backoff(0.02, 0.1))

    async def started(through=client):
        watched = Watched(through, namespace)
        spawn(watched.cache.run())
        await watched.cache.synced.wait()
        return watched

    return started


async def test_the_watch_starts_at_the_lists_version(watch, namespace, proxy):
    first = config_map(namespace, "a")
    proxy.inject(faults.after(lambda: config_map(namespace, "between")), verb="list")
    watched = await watch()
    namespace.admin.patch(first, {"data": {"x": "1"}})
    namespace.admin.delete(first)

    assert await watched.catch_up() == [("added", "a"), ("added", "between"), ("changed", "a"), ("deleted", "a")]
    listed, watching = proxy.seen
    assert "resourceVersion" not in listed.query
    assert watching.query["allowWatchBookmarks"] == "true" and 300 <= int(watching.query["timeoutSeconds"]) <= 600


@pytest.mark.parametrize("fault", [faults.cut_line, faults.reset, faults.answer(429, "TooManyRequests", retry_after=0)])
async def test_a_broken_watch_resumes_without_a_list(watch, namespace, proxy, fault):
    proxy.inject(fault, verb="watch")
    watched = await watch()
    config_map(namespace, "a")
    assert await watched.catch_up() == [("added", "a")]
    assert len(proxy.requests(verb="list")) == 1


async def test_a_silent_watch_is_replaced(watch, connect, namespace, proxy):
    proxy.inject(faults.silence, verb="watch")
    watched = await watch(await connect(Limits(watch_silence_seconds=0.5)))
    config_map(namespace, "a")
    assert await watched.catch_up() == [("added", "a")]


async def test_a_bookmark_moves_only_the_resume_point(watch, namespace, proxy):
    version = config_map(namespace, "a")["metadata"]["resourceVersion"]
    bookmark = f'{{"type": "BOOKMARK", "object": {{"metadata": {{"resourceVersion": "{int(version) + 1}"}}}}}}\n'
    proxy.inject(faults.page(200, bookmark), verb="watch")
    watched = await watch()
    await async_wait_for(lambda: len(proxy.requests(verb="watch")) == 2)
    assert proxy.seen[-1].query["resourceVersion"] == str(int(version) + 1)
    assert watched.changes == [("added", "a")]


@pytest.mark.parametrize(
    "fault",
    [
        faults.gone,
        faults.gone_in_stream,
        faults.error_event(504, "Timeout", "Timeout: Too large resource version: 9, current: 3"),
        faults.page(200, "not JSON\n"),
    ],
)
async def test_a_new_list_reports_what_was_missed(watch, namespace, proxy, fault):
    kept, deleted, replaced = (config_map(namespace, name) for name in ("kept", "deleted", "replaced"))

    def change_unseen():
        namespace.admin.delete(deleted)
        namespace.admin.delete(replaced)
        config_map(namespace, "replaced")

    proxy.inject(faults.before(change_unseen, fault), verb="watch")
    watched = await watch()
    before = watched.get("kept")
    await async_wait_for(lambda: len(watched.changes) > 3)

    assert (await watched.catch_up())[3:] == [("deleted", "deleted"), ("deleted", "replaced"), ("added", "replaced")]
    assert watched.get("kept") is before and before.metadata.uid == kept["metadata"]["uid"]


async def test_an_older_event_does_not_replace_our_write(watch, client, namespace, proxy):
    made = config_map(namespace, "a")
    watched = await watch()
    with proxy.lag("configmaps"):
        namespace.admin.patch(made, {"data": {"x": "theirs"}})
        config_map(namespace, "other")
        reply = await client.patch(CONFIG_MAPS.read_as(Counted), "a", namespace.name, {"data": {"x": "ours"}})
        watched.cache.store(reply)
        assert watched.get("a") is reply
        await asyncio.to_thread(proxy.cut_watches)  # resuming from the write's version would now skip "other"
    assert await watched.catch_up() == [("added", "a"), ("changed", "a"), ("added", "other")]
    assert watched.get("a") is reply


async def test_a_late_reply_does_not_revive_a_deleted_object(watch, client, namespace):
    made = config_map(namespace, "a")
    watched = await watch()
    reply = await client.patch(CONFIG_MAPS.read_as(Counted), "a", namespace.name, {"data": {"x": "1"}})
    namespace.admin.delete(made)
    await watched.catch_up()
    watched.cache.store(reply)
    assert watched.get("a") is None


async def test_a_list_does_not_undo_a_write_made_while_it_ran(watch, namespace, proxy):
    made, loop = config_map(namespace, "a"), asyncio.get_running_loop()
    watched = await watch()

    def write_and_read_back():
        namespace.admin.patch(made, {"data": {"x": "1"}})
        asyncio.run_coroutine_threadsafe(watched.cache.refresh("a", namespace.name), loop).result()

    await async_wait_for(lambda: proxy.watches)
    proxy.inject(faults.gone, verb="watch")
    relist = proxy.inject(faults.after(write_and_read_back), verb="list")
    proxy.cut_watches()
    await async_wait_for(lambda: relist.fired)
    assert await watched.catch_up() == [("added", "a"), ("changed", "a")]


async def test_an_undecodable_object_is_logged_and_counts_as_absent(watch, namespace, caplog):
    config_map(namespace, "listed", count="many")
    spoilt = config_map(namespace, "spoilt")
    watched = await watch()
    namespace.admin.patch(spoilt, {"data": {"count": "many"}})
    assert await watched.catch_up() == [("added", "spoilt"), ("deleted", "spoilt")]
    assert [record.object.partition("/")[2] for record in caplog.records] == ["listed", "spoilt"]


async def test_a_failing_callback_stops_no_other_change(client, namespace, spawn, caplog):
    config_map(namespace, "a")
    config_map(namespace, "b")
    cache = Informer(client, CONFIG_MAPS, namespace.name, on_change=lambda *_: 1 / 0)
    spawn(cache.run())
    await cache.synced.wait()
    assert len(cache) == len(caplog.records) == 2


async def test_a_failed_list_is_retried_and_nothing_is_synced_meanwhile(watch, namespace, proxy):
    config_map(namespace, "a")
    proxy.inject(faults.answer(500, "InternalError"), verb="list", times=2)
    assert (await watch()).get("a")


async def test_watches_that_end_at_once_back_off(client, namespace, proxy, spawn):
    empty = proxy.inject(faults.page(200, ""), verb="watch", times=99)
    started = asyncio.get_running_loop().time()
    spawn(Informer(client, CONFIG_MAPS, namespace.name).run())
    await async_wait_for(lambda: empty.fired >= 2)
    assert asyncio.get_running_loop().time() - started >= 0.8


async def test_a_command_can_stop_at_the_first_error(client, proxy):
    def give_up(error):
        raise error

    proxy.inject(faults.answer(403, "Forbidden"), verb="watch")
    with pytest.raises(ApiError, match="cannot watch configmaps"):
        await Informer(client, CONFIG_MAPS, "default", on_error=give_up).run()
