"""One run's hold on the record of a procedure. The record is also the lock on its PVC.

The holder rewrites it every few seconds. Another run takes over only a record that it has itself seen unchanged for
a whole lease, so no two clocks are compared. What the run knows is in memory, and each write restores all of it.
"""

import asyncio
import os
import secrets
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic

import msgspec

from volgrow.core.errors import Refused, VolgrowError
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.platforms.kubernetes.pvc.records import (
    LEASE_SECONDS,
    RECORDS,
    Details,
    RecordConfigMap,
    RecordHeader,
    RecordHolder,
    StoredRecord,
    holder_of,
    process_table,
    record_body,
    record_name,
    ways_on,
)
from volgrow.workflow.procedure import Overtaken, Procedure, Step

_RENEW_SECONDS = 3
_LOOK_SECONDS = 0.5


def is_passing(error: VolgrowError) -> bool:
    """A step is decided again from a fresh read, so a lost race is as harmless as a lost connection."""
    return isinstance(error, ApiError) and (error.is_transient or error.is_race)


async def passes_admission(dry_run: Awaitable[object]) -> None:
    """The server checks permission, and for a create admission too, before it looks at what exists."""
    try:
        await dry_run
    except ApiError as error:
        if not error.is_race:
            raise


class PvcRecord(Generic[Details]):
    def __init__(
        self, client: ApiClient, namespace: str, header: RecordHeader, details: Details, found: StoredRecord | None
    ) -> None:
        """`found` is what `find_record` gave when the plan was made. Any other record stops the run."""
        self.header, self.details, self.was_found = header, details, found is not None
        self._client, self._namespace, self._name = client, namespace, record_name(header.claim)
        self._stored = found.config_map if found else None
        self._holder = RecordHolder(secrets.token_hex(8), socket.gethostname(), process_table(), os.getpid())
        self._renewed_at: float | None = None  # None unless this run holds the record
        self._writing = asyncio.Lock()

    def procedure(
        self,
        title: str,
        steps: Sequence[Step],
        command_flags: Sequence[str],
        upkeep: Callable[[], Awaitable[object]] | None = None,
    ) -> Procedure:
        return Procedure(
            target=f"pvc/{self.header.claim}",
            title=title,
            steps=steps,
            record=self,
            ways_on=ways_on(self.header, self._namespace, command_flags),
            is_passing=is_passing,
            upkeep=upkeep,
        )

    async def save(self, details: Details) -> None:
        """For what a step learns that the live objects will not show later. It is durable when this returns."""
        async with self._writing:
            self.details = details
            await self._rewrite()

    async def check_free(self, note: Callable[[str], None]) -> None:
        await self._check_permissions()
        stored = self._stored
        holder = holder_of(stored) if stored else None
        if stored is None or holder is None or holder.has_died_here:
            return
        note(f"pvc/{self.header.claim}: waiting up to {LEASE_SECONDS} s to see whether {holder} is still at work")
        ends = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < ends:
            await asyncio.sleep(_LOOK_SECONDS)
            now = await self._read()
            if now is None or now.metadata.resource_version != stored.metadata.resource_version:
                raise self._overtaken(now)

    async def _check_permissions(self) -> None:
        client, body = self._client, record_body(self.header, self.details, self._holder)
        try:
            if self._stored is None:
                await passes_admission(client.create(RECORDS, body, self._namespace, dry_run=True))
            await passes_admission(client.update(RECORDS, self._name, self._namespace, body, dry_run=True))
            await passes_admission(client.delete(RECORDS, self._name, self._namespace, uid="", dry_run=True))
        except ApiError as error:
            if error.is_transient:
                raise
            raise Refused(f"pvc/{self.header.claim}: the procedure could not be recorded: {error}") from error

    async def take(self) -> None:
        async with self._writing:
            try:
                await self._write(self._holder)
            except ApiError as error:
                if not error.is_race:
                    raise
                now = await self._read()
                if not self._is_ours(now):  # otherwise only the reply to an earlier try was lost
                    raise self._overtaken(now) from error
                self._stored = now
                await self._write(self._holder)

    async def renew(self) -> None:
        async with self._writing:
            if self._renewed_at is not None and time.monotonic() - self._renewed_at >= _RENEW_SECONDS:
                await self._rewrite()

    async def leave(self) -> None:
        async with self._writing:
            if self._renewed_at is not None:
                await self._write(None)

    async def remove(self) -> None:
        async with self._writing:
            self._renewed_at = None
            now = await self._read()
            if now and self._stored and now.metadata.uid == self._stored.metadata.uid:
                if holder_of(now) and not self._is_ours(now):
                    raise self._overtaken(now)
                uid, version = now.metadata.uid, now.metadata.resource_version
                await self._client.delete(RECORDS, self._name, self._namespace, uid=uid, version=version)

    async def _rewrite(self) -> None:
        self._holder = msgspec.structs.replace(self._holder, renewals=self._holder.renewals + 1)
        try:
            return await self._write(self._holder)
        except ApiError as error:
            if not error.is_race:
                raise
        now = await self._read()
        # Within the lease no run takes over, so a change to the same ConfigMap is tampering, and is written over.
        is_in_time = self._renewed_at is not None and time.monotonic() - self._renewed_at < LEASE_SECONDS
        is_same = now is None or (self._stored is not None and now.metadata.uid == self._stored.metadata.uid)
        if not (self._is_ours(now) or (is_in_time and is_same)):
            self._renewed_at = None
            raise self._overtaken(now)
        self._stored = now
        return await self._write(self._holder)

    async def _write(self, holder: RecordHolder | None) -> None:
        body, began = record_body(self.header, self.details, holder), time.monotonic()
        if self._stored is None:
            self._stored = await self._client.create(RECORDS, body, self._namespace)
        else:
            body["metadata"]["resourceVersion"] = self._stored.metadata.resource_version
            self._stored = await self._client.update(RECORDS, self._name, self._namespace, body)
        self._renewed_at = began if holder else None

    async def _read(self) -> RecordConfigMap | None:
        return await self._client.find(RECORDS, self._name, self._namespace)

    def _is_ours(self, config_map: RecordConfigMap | None) -> bool:
        holder = holder_of(config_map) if config_map else None
        return holder is not None and holder.run == self._holder.run

    def _overtaken(self, config_map: RecordConfigMap | None) -> Overtaken:
        target = f"pvc/{self.header.claim}"
        if holder := config_map and holder_of(config_map):
            return Overtaken(f"{target}: another run is working on it ({holder}); wait for that, or stop it")
        return Overtaken(f"{target}: another run has changed its record meanwhile; run the command again")
