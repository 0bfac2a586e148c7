"""The ConfigMap that keeps a relative size the same until its resize has finished."""

import re
from dataclasses import dataclass

from volgrow.core.errors import Refused
from volgrow.core.sizes import SizeRequest
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.platforms.kubernetes.pvc.records import RecordConfigMap, find_labelled
from volgrow.platforms.kubernetes.statefulset.definition import Definition
from volgrow.platforms.kubernetes.statefulset.records import config_map_body, remove, store

PINNED_SIZE = "pinned-size"
_BYTES = re.compile("[0-9]{1,19}")


def pin_name(set_name: str, template: str) -> str:
    return f"volgrow-size-{template}.{set_name}"


@dataclass(frozen=True, slots=True)
class Pin:
    """What a relative size came to when it was first asked. Without it, `+25%` would compound on a rerun."""

    client: ApiClient
    definition: Definition
    template: str
    request: SizeRequest

    @property
    def _name(self) -> str:
        return pin_name(self.definition.metadata.name, self.template)

    @property
    def _asked(self) -> str:
        return f"{self.request.share} x size + {self.request.fixed_bytes}"

    async def _find(self) -> RecordConfigMap | None:
        return await find_labelled(self.client, self._name, self.definition.metadata.namespace, PINNED_SIZE)

    async def read(self) -> int | None:
        """Anyone in the namespace may have written it, so `planning.resolve` tests it against the claims."""
        record = await self._find()
        data = record.data if record else {}
        return (
            int(data["bytes"]) if data.get("asked") == self._asked and _BYTES.fullmatch(data.get("bytes", "")) else None
        )

    async def write(self, size_bytes: int) -> None:
        data, owner = {"asked": self._asked, "bytes": str(size_bytes)}, self.definition.metadata
        record = await self._find()
        if record and record.data == data:
            return
        body = config_map_body(self._name, PINNED_SIZE, data, record)
        try:
            await store(self.client, owner.namespace, body)
        except ApiError as error:
            if not error.is_race:
                raise
            if await self.read() != size_bytes:
                raise Refused(f"{self.definition.target}: another run is asking for a different size") from error

    async def clear(self) -> None:
        """The resize has succeeded, so a ConfigMap that is not ours, or that we may not read, is no failure."""
        try:
            record = await self._find()
        except Refused:
            return
        except ApiError as error:
            if error.missing_permission:  # --claims-only with a fixed size needs no access to ConfigMaps
                return
            raise
        if record:
            await remove(self.client, record)
