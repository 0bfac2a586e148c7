"""A local copy of one kind of object, kept current by a list and a watch, that never moves backwards."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, ValuesView
from typing import Generic, NoReturn, TypeVar

from volgrow.core.retry import Backoff
from volgrow.kube.client import ApiClient
from volgrow.kube.decoding import EventType, Undecodable, WatchEvent
from volgrow.kube.errors import ApiError, GarbledReply
from volgrow.kube.objects import Object, object_key
from volgrow.kube.resources import Resource
from volgrow.kube.throttle import Lane

T = TypeVar("T", bound=Object)
log = logging.getLogger(__name__)

_BACKOFF = Backoff(0.8, 30)
_SHORTEST_WATCH_SECONDS = 1


def _number(version: str) -> int:
    return int(version) if version.isdecimal() else 0


def _version_of(item: Object) -> int:
    return _number(item.metadata.resource_version)


class Informer(Generic[T]):
    """Give `run` a task, and wait for `synced` before reading.

    `on_change(old, new)` is called each time an entry changes, whether a list, the watch or `store` brought the
    change. None stands for absent, and a name with a new UID arrives as a deletion and then a creation. The first
    list is reported before `synced` is set. `on_error` hears of each failure before it is retried, and may raise.
    An object that `wanted` refuses counts as absent. If its verdict on an unchanged object changes, call `reconsider`.
    """

    def __init__(
        self,
        client: ApiClient,
        resource: Resource[T],
        namespace: str | None = None,
        *,
        labels: str | None = None,
        fields: str | None = None,
        wanted: Callable[[T], bool] = lambda _: True,
        on_change: Callable[[T | None, T | None], None] = lambda _old, _new: None,
        on_error: Callable[[ApiError], None] | None = None,
    ) -> None:
        self.synced = asyncio.Event()
        self._client = client
        self.resource = resource
        self._namespace = namespace
        self._labels = labels
        self._fields = fields
        self._wanted = wanted
        self._on_change = on_change
        self._on_error = on_error or client.report
        self._objects: dict[str, T] = {}
        self.undecodable: dict[str, Undecodable] = {}  # by key; they count as absent
        self._version = ""  # how far the list and the watch have come; a write's reply never moves it
        self._stored_while_listing: dict[str, T] | None = None
        self._reading = asyncio.Lock()  # a list would discard what `reconsider` had read meanwhile
        self._unheard_of: str | None = None  # the key that `reconsider` is reading, until the watch mentions it

    def __len__(self) -> int:
        return len(self._objects)

    def get(self, key: str) -> T | None:
        return self._objects.get(key)

    def values(self) -> ValuesView[T]:
        """A live view: copy it before awaiting anything."""
        return self._objects.values()

    def store(self, reply: T) -> None:
        """Show what a write or a read returned, unless something newer is known, be it the object's deletion."""
        known, version = self._objects.get(reply.key), _version_of(reply)
        if version > _number(self._version) and (known is None or version > _version_of(known)):
            if self._stored_while_listing is not None:
                self._stored_while_listing[reply.key] = reply
            self._set(reply.key, reply)

    async def refresh(self, name: str, namespace: str | None = None) -> T | None:
        """Read the object from the server, as after a conflict or a lost reply. None if it is gone."""
        found = await self._client.find(self.resource, name, namespace)
        if found is None:
            return None
        self.store(found)
        return self.get(object_key(namespace if self.resource.namespaced else None, name))

    async def reconsider(self, name: str, namespace: str | None = None) -> None:
        """Drop the object if it is no longer wanted, or read it if it is absent. Raises `ApiError`."""
        key = object_key(namespace if self.resource.namespaced else None, name)
        async with self._reading:
            if known := self.get(key):
                self._set(key, known)
                return
            self._unheard_of = key
            found = await self._client.find(self.resource, name, namespace)
            if found and self._unheard_of == key and key not in self._objects:
                self._set(key, found)

    async def run(self) -> NoReturn:
        loop = asyncio.get_running_loop()
        failures, needs_list = 0, True
        while True:
            told_seconds, watched_from = 0.0, loop.time()
            try:
                if needs_list:
                    async with self._reading:
                        await self._list()
                    needs_list, watched_from = False, loop.time()
                resumed_at = self._version
                await self._watch()
                healthy = self._version != resumed_at or loop.time() - watched_from >= _SHORTEST_WATCH_SECONDS
                failures = 0 if healthy else failures + 1
            except ApiError as error:
                lasted = not needs_list and loop.time() - watched_from > _BACKOFF.max_seconds
                needs_list = needs_list or error.needs_relist or isinstance(error, GarbledReply)
                failures = 1 if lasted else failures + 1
                told_seconds = error.retry_after_seconds or 0
                if not error.needs_relist:
                    self._on_error(error)
            if failures:
                await asyncio.sleep(max(_BACKOFF.delay(failures), told_seconds))

    async def _list(self) -> None:
        stored = self._stored_while_listing = {}
        try:
            listing = await self._client.list(
                self.resource,
                self._namespace,
                labels=self._labels,
                fields=self._fields,
                keep=self._known_copy,
                lane=Lane.URGENT,
            )
        finally:
            self._stored_while_listing = None
        listed = {item.key: item for item in listing.items}
        listed |= {key: item for key, item in stored.items() if self._is_news(item, listing.version)}
        before, self._objects, self._version = self._objects, listed, listing.version
        for key in before.keys() - listed.keys():
            self._announce(before[key], None)
        for key, item in list(listed.items()):
            self._announce(before.get(key), item)
        self.undecodable = {}
        for undecodable in listing.undecodable:
            self._skip(undecodable)
        self.synced.set()

    def _is_news(self, item: T, version: str) -> bool:
        return _version_of(item) > _number(version) and self._wanted(item)

    def _known_copy(self, item: T) -> T | None:
        """Listing again must not double the memory."""
        if not self._wanted(item):
            return None
        known = self._objects.get(item.key)
        return known if known and known.metadata == item.metadata else item

    async def _watch(self) -> None:
        events = self._client.watch(
            self.resource, self._namespace, version=self._version, labels=self._labels, fields=self._fields
        )
        async with contextlib.aclosing(events):
            async for event in events:
                self._version = event.version
                self._apply(event)

    def _apply(self, event: WatchEvent[T]) -> None:
        subject = event.object or event.undecodable
        if subject is None:
            return
        if subject.key == self._unheard_of:
            self._unheard_of = None
        known = self._objects.get(subject.key)
        if known and _version_of(known) > _number(event.version):
            return
        self.undecodable.pop(subject.key, None)
        if event.undecodable and event.type is not EventType.DELETED:
            self._skip(event.undecodable)
        # An unreadable object counts as absent, since acting on its last readable state would be a guess.
        if event.type is EventType.DELETED or event.object is None:
            self._set(subject.key, None)
        elif known is None or known.metadata.resource_version != event.version:
            self._set(subject.key, event.object)

    def _set(self, key: str, item: T | None) -> None:
        known = self._objects.get(key)
        if item is None or not self._wanted(item):
            item = None
            self._objects.pop(key, None)
        else:
            self._objects[key] = item
        self._announce(known, item)

    def _announce(self, old: T | None, new: T | None) -> None:
        if old and new and old.metadata.uid != new.metadata.uid:
            self._announce(old, None)
            old = None
        if old is not new:
            try:
                self._on_change(old, new)
            except Exception:
                log.exception("Cannot handle a change", extra={"object": (new or old or Object()).key})

    def _skip(self, item: Undecodable) -> None:
        self.undecodable[item.key] = item
        fields = {"kind": self.resource.kind, "object": item.key, "error": item.problem}
        log.warning("Ignoring an object that cannot be read", extra=fields)
