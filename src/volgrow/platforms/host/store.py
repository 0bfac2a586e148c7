"""The host's record, in SQLite. It holds secrets, so only its owner can read it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from volgrow.core.errors import CannotLook, Refused, VolgrowError
from volgrow.core.text import one_line
from volgrow.platforms.host.record import HostVolume, impossible_part

SCHEMA_VERSION = 1
_SCHEMA = (
    "CREATE TABLE plugins (id TEXT PRIMARY KEY, endpoint TEXT NOT NULL)",
    # Two ids for one disk would let `delete` of either destroy both. A name is the driver's key for creation.
    """CREATE TABLE volumes (
        id TEXT PRIMARY KEY, plugin_id TEXT NOT NULL, created_as TEXT, external_id TEXT, record TEXT NOT NULL,
        UNIQUE (plugin_id, created_as), UNIQUE (plugin_id, external_id))""",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)
_SETTINGS = (
    # Unlike a write-ahead log, a kept journal needs no new blocks, so reads and most commits survive a full disk.
    "PRAGMA journal_mode = PERSIST",
    "PRAGMA synchronous = FULL",
    "PRAGMA secure_delete = ON",
)
_BUSY_SECONDS = 30
_JOURNAL_HEADER_BYTES = 28
# As bytes, since text that is not UTF-8 would fail the query for every row.
_SELECT = "SELECT id, plugin_id, created_as, external_id, CAST(record AS BLOB) FROM volumes"
_DECODER = msgspec.json.Decoder(HostVolume)


def creation_name(volume: HostVolume) -> str | None:
    """The name given to CreateVolume, or None for a volume that was registered."""
    return None if volume.spec.external_id else volume.spec.name or volume.id


@dataclass(frozen=True, slots=True)
class DamagedRow:
    """A row whose record cannot be trusted. Its other columns still say which disk it was."""

    id: str
    plugin_id: str
    created_as: str | None
    external_id: str | None
    problem: str


def _keys(volume: HostVolume) -> tuple[str | None, ...]:
    return volume.id, volume.spec.plugin_id, creation_name(volume), volume.external_id or None


def _decode(row: tuple[Any, ...]) -> HostVolume | DamagedRow:
    *keys, record = row
    try:
        volume = _DECODER.decode(record or b"")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        problem = one_line(str(error))
    else:
        part = impossible_part(volume)
        if not part and _keys(volume) == tuple(keys):
            return volume
        problem = f"{part} is impossible" if part else "it names another volume or disk than its row does"
    volume_id, plugin_id, created_as, external_id = (None if key is None else str(key) for key in keys)
    return DamagedRow(volume_id or "", plugin_id or "", created_as, external_id, problem)


class Store:
    """Nothing is created on disk before the first write. Each write is durable when it returns."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / "volgrow.db"
        self._connection: sqlite3.Connection | None = None

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def records(self) -> list[HostVolume | DamagedRow]:
        return list(map(_decode, self._read(f"{_SELECT} ORDER BY id")))

    def volumes(self) -> list[HostVolume]:
        """The sound ones."""
        return [each for each in self.records() if isinstance(each, HostVolume)]

    def record(self, volume_id: str) -> HostVolume | DamagedRow | None:
        return next(map(_decode, self._read(f"{_SELECT} WHERE id = ?", volume_id)), None)

    def ids_on(self, plugin_id: str) -> list[str]:
        return [str(row[0]) for row in self._read("SELECT id FROM volumes WHERE plugin_id = ? ORDER BY id", plugin_id)]

    def other_id_for(self, volume: HostVolume) -> str | None:
        """The id under which the same disk is already known."""
        rows = self._read(
            "SELECT id FROM volumes WHERE plugin_id = ?2 AND created_as = ?3 AND id != ?1 "
            "UNION SELECT id FROM volumes WHERE plugin_id = ?2 AND external_id = ?4 AND id != ?1",
            *_keys(volume),
        )
        return rows[0][0] if rows else None

    def save(self, volume: HostVolume) -> None:
        self._write(
            "INSERT INTO volumes VALUES (?1, ?2, ?3, ?4, ?5) "
            "ON CONFLICT (id) DO UPDATE SET plugin_id = ?2, created_as = ?3, external_id = ?4, record = ?5",
            *_keys(volume),
            msgspec.json.encode(volume).decode(),
        )

    def forget(self, volume_id: str) -> None:
        self._write("DELETE FROM volumes WHERE id = ?", volume_id)

    def plugins(self) -> dict[str, str]:
        return {str(key): str(at) for key, at in self._read("SELECT id, endpoint FROM plugins ORDER BY id")}

    def save_plugin(self, plugin_id: str, endpoint: str) -> None:
        self._write("INSERT OR REPLACE INTO plugins VALUES (?, ?)", plugin_id, endpoint)

    def forget_plugin(self, plugin_id: str) -> None:
        self._write("DELETE FROM plugins WHERE id = ?", plugin_id)

    def _read(self, query: str, *values: str | None) -> list[Any]:
        with self._reported_as(CannotLook, "read"):
            try:
                self._path.stat()  # `exists` would also take a path that cannot be a directory for an empty host
            except FileNotFoundError:
                return []
            return self._connect().execute(query, values).fetchall()

    def _write(self, statement: str, *values: str | None) -> None:
        with self._reported_as(Refused, "write"):
            self._connect().execute(statement, values)

    @contextmanager
    def _reported_as(self, kind: type[VolgrowError], verb: str) -> Iterator[None]:
        try:
            yield
        except PermissionError as error:
            raise kind(
                f"cannot {verb} {self._path}: permission denied; run as its owner, or set --state-dir"
            ) from error
        except OSError as error:
            raise kind(f"cannot {verb} {self._path}: {error.strerror}") from error
        except (sqlite3.Error, UnicodeEncodeError) as error:
            raise kind(f"cannot {verb} {self._path}: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # SQLite would create it readable by all. Its journal takes the same mode. Closing a file that is in
            # use would drop the locks of other threads' connections, so one that is there is left alone.
            if not os.access(self._path, os.R_OK):
                os.close(os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o600))
            elif not self._path.stat().st_size:
                self._require_never_used()
            connection = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)
            connection.text_factory = lambda data: data.decode(errors="replace")
            try:
                self._prepare(connection)
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def _require_never_used(self) -> None:
        """SQLite takes a file that was cut to nothing for a new one, though its journal says otherwise."""
        journal = self._path.with_name(f"{self._path.name}-journal")
        # A journal that was kept has its header zeroed. One with a header belongs to a creation still under way.
        with suppress(FileNotFoundError), journal.open("rb") as file:
            if file.read(_JOURNAL_HEADER_BYTES) == bytes(_JOURNAL_HEADER_BYTES) and not self._path.stat().st_size:
                raise CannotLook(
                    f"{self._path} has been emptied. Restore it; or remove it, and apply the "
                    "volumes' files again, which finds their disks by name"
                )

    def _prepare(self, connection: sqlite3.Connection) -> None:
        def version() -> int:
            return int(connection.execute("PRAGMA user_version").fetchone()[0])

        if version() > SCHEMA_VERSION:
            raise CannotLook(
                f"{self._path} has schema {version()}, written by a newer volgrow; this one reads up to "
                f"{SCHEMA_VERSION}. Nothing was changed. Upgrade volgrow"
            )
        for setting in _SETTINGS:
            connection.execute(setting)
        if version() == 0:
            connection.execute("BEGIN IMMEDIATE")
            # Another command may have made the tables while we waited.
            for statement in _SCHEMA if version() == 0 else ():
                connection.execute(statement)
            connection.execute("COMMIT")
