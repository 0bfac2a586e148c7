"""The sidecar's side of the driver's socket: finding out what is there, and calling it about a PersistentVolume."""

import asyncio
import itertools
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Literal
from weakref import WeakValueDictionary

from msgspec import field

from volgrow.core.errors import BadInput, CannotLook, Refused
from volgrow.core.failures import Code
from volgrow.csi.client import CsiClient
from volgrow.csi.terms import DriverError, DriverInfo, socket_path
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Object, Reference
from volgrow.kube.resources import SECRETS
from volgrow.platforms.kubernetes.objects.minimal import Pv

log = logging.getLogger(__name__)

# Whether the call being made is for an in-tree volume, which its metric says in a label.
call_is_migrated = ContextVar("call_is_migrated", default=False)

_FIRST_CONNECTION_SECONDS = 30
_LOCKED_OUT_SECONDS = 3  # a driver may widen its socket's mode just after making it
_REMINDER_SECONDS = 10
_PROBE_SECONDS = 1


class NothingToDo(Refused):
    """The driver can neither expand nor modify a volume."""


class _Secret(Object, frozen=True):
    data: dict[str, bytes] = field(default_factory=dict)


_SECRETS = SECRETS.read_as(_Secret)


async def first_contact(client: CsiClient, address: str) -> DriverInfo:
    """A socket that never appears, or a driver that answers with errors, is a mistake in the deployment."""
    log.info("Connecting to the driver", extra={"address": address})
    await _connect(client, socket_path(address), may_give_up=True)
    return await _identify(client, address, lambda error: error.code in (Code.DEADLINE_EXCEEDED, Code.UNAVAILABLE))


async def regain_contact(client: CsiClient, address: str, name: str) -> DriverInfo:
    """Wait for as long as it takes. An upgraded driver may have other capabilities, but not another name."""
    await _connect(client, socket_path(address), may_give_up=False)
    info = await _identify(client, address, lambda _: True)
    if info.name != name:
        raise Refused(f"the driver on {address} was {name} and is now {info.name}")
    return info


async def _connect(client: CsiClient, path: str, *, may_give_up: bool) -> None:
    connecting = asyncio.create_task(client.channel.wait_until_connected(), name="connect to the driver")
    locked_out_seconds = 0
    try:
        for seconds in itertools.count(1):
            await asyncio.wait([connecting], timeout=1)
            if connecting.done():
                return connecting.result()
            error = _opening_error(path)
            locked_out_seconds = locked_out_seconds + 1 if isinstance(error, PermissionError) else 0
            if may_give_up and (seconds >= _FIRST_CONNECTION_SECONDS or locked_out_seconds >= _LOCKED_OUT_SECONDS):
                raise CannotLook(f"gave up on the driver after {seconds} s: {_explain(path, error)}")
            if seconds % _REMINDER_SECONDS == 0:
                log.warning("Still waiting for the driver", extra={"err": _explain(path, error)})
    finally:
        connecting.cancel()


def _opening_error(path: str) -> OSError | None:
    """gRPC keeps the reason to itself while it waits."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
        try:
            probe.connect(path)
        except OSError as error:
            return error
    return None


def _explain(path: str, error: OSError | None) -> str:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return f"there is no socket at {path}; check --csi-address, and that the driver has started"
    if not isinstance(error, PermissionError):
        return f"nothing answers on {path}; check that the driver is running"
    user, owner = os.geteuid(), _owner(Path(path))
    fix = "check its mode and SELinux label" if owner == user else f"set runAsUser: {owner} in the securityContext"
    return f"user {user} may not open {path}; {fix}"


def _owner(path: Path) -> int:
    """Of the socket, or of the folder that hides it."""
    for each in (path, *path.parents):
        with suppress(OSError):
            return each.stat().st_uid
    return 0


async def _identify(client: CsiClient, address: str, may_pass: Callable[[DriverError], bool]) -> DriverInfo:
    while True:
        try:
            if await client.is_ready():
                info = await client.describe(controller_only=True)
                break
            log.info("The driver is not ready")
        except DriverError as error:
            if not may_pass(error):
                raise
            log.warning("The driver is not answering", extra={"err": str(error)})
        await asyncio.sleep(_PROBE_SECONDS)
    if not info.name:
        raise Refused(f"the driver on {address} has no name")
    if not (info.controller_expands or info.node_only or "MODIFY_VOLUME" in info.controller):
        raise NothingToDo(f"driver {info.name} can neither expand nor modify volumes, so it needs no resizer")
    log.info("Connected to the driver", extra={"driver": info.name, "nodeOnly": info.node_only})
    return info


class ServedDriver:
    """One connection's worth of calls. `check` raises if this process may no longer call."""

    def __init__(self, client: CsiClient, info: DriverInfo, api: ApiClient, check: Callable[[], None]) -> None:
        self.client = client
        self.info = info
        self.is_connected = True
        self._api = api
        self._check = check
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, call: Literal["expand", "modify"], volume: Pv, volume_id: str) -> AsyncIterator[CsiClient]:
        """One call of each kind at a time for a volume. Raises `Refused` if the driver has gone.

        The two kinds overlap because EBS merges them, and so spends only one of a volume's few modifications.
        """
        async with self._locks.setdefault((call, volume_id), asyncio.Lock()):
            self._check()
            if not self.is_connected:  # whatever is on the socket by now has not been identified
                raise Refused("the connection to the driver was lost")
            call_is_migrated.set(volume.spec.csi is None)
            yield self.client

    async def secrets(self, reference: Reference | None) -> dict[str, str]:
        """Read afresh for each call, so that a rotation is never missed. Raises `Refused`."""
        if reference is None:
            return {}
        # Worded as external-resizer words it.
        problem = f"error getting secret {reference.name} in namespace {reference.namespace}"
        try:
            secret = await self._api.get(_SECRETS, reference.name, reference.namespace)
            return {key: value.decode() for key, value in secret.data.items()}
        except ApiError as error:
            if error.missing_permission:
                self._api.report(error)
            raise Refused(f"{problem}: {error.detail or error}") from error
        except BadInput as error:
            raise Refused(f"{problem}: {error}") from error
        except UnicodeDecodeError:
            raise Refused(f"{problem}: a value is not UTF-8 text, which CSI requires") from None
