"""What Helm recorded of a release. It holds secrets, so nothing of it is printed but a size and its key."""

import base64
import re
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from volgrow.core.errors import BadInput
from volgrow.kube.client import ApiClient
from volgrow.kube.resources import SECRETS, Json
from volgrow.platforms.kubernetes.drift.marked_yaml import SourceFile, documents
from volgrow.platforms.kubernetes.pvc.gitops import at, items_at, text_at

_MAX_BYTES = 64 * 2**20


@dataclass(frozen=True)
class HelmRecord:
    fields: Any

    @property
    def given(self) -> Json:
        """The values from -f and --set."""
        return at(self.fields, "config") or {}

    @property
    def defaults(self) -> Json:
        return at(self.fields, "chart", "values") or {}

    @property
    def chart(self) -> Any:
        return at(self.fields, "chart", "metadata")

    @cached_property
    def _manifests(self) -> list[str]:
        return re.split(r"(?m)^---\s*$", text_at(self.fields, "manifest"))

    def rendered(self, kind: str, name: str) -> tuple[Any, str]:
        """That object as the chart made it, and its template's path."""
        path = ""
        for text in self._manifests:
            path = found[1] if (found := re.search(r"(?m)^# Source: (.*)", text)) else path
            try:
                parsed = documents(SourceFile(path, text)) if kind in text and name in text else []
            except BadInput:
                continue
            for each in parsed:
                if (at(each, "kind"), at(each, "metadata", "name")) == (kind, name):
                    return each, path
        return None, ""

    def template(self, path: str) -> str:
        """Empty for a subchart's, which Helm does not record."""
        named = (
            each for each in items_at(self.fields, "chart", "templates") if at(each, "name") == path.partition("/")[2]
        )
        return base64.b64decode(text_at(next(named, None), "data")).decode(errors="replace")


async def read_record(client: ApiClient, namespace: str, name: str) -> HelmRecord | None:
    """Of the last revision that was deployed: one that failed may hold a size that never applied."""
    labels = f"owner=helm,name={name},status=deployed"
    secrets = (await client.list(SECRETS.read_as(Json), namespace, labels=labels)).items
    if not secrets:
        return None
    newest = max(secrets, key=lambda each: text_at(each, "metadata", "labels", "version").zfill(20))
    try:
        packed = base64.b64decode(base64.b64decode(text_at(newest, "data", "release")))
        return HelmRecord(msgspec.json.decode(zlib.decompressobj(wbits=31).decompress(packed, _MAX_BYTES)))
    except (ValueError, zlib.error, msgspec.DecodeError):
        return None
