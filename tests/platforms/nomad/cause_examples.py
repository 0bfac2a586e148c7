"""A view for each of Nomad's own causes."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from volgrow.core.sizes import GIB
from volgrow.core.view import User
from volgrow.platforms.nomad.causes import HOST_RULEBOOK, RULEBOOK
from volgrow.platforms.nomad.facts import LastRequest, NomadView

_NOW = datetime(2026, 3, 1, tzinfo=UTC)
_CSI = NomadView(
    rulebook=RULEBOOK,
    name="data",
    namespace="shop",
    now=_NOW,
    driver="ebs",
    requested_bytes=10 * GIB,
    volume_bytes=10 * GIB,
    capacity_bytes=10 * GIB,
    users=(),
    write_flags=("--spec", "data.hcl"),
)
_HOST = replace(
    _CSI,
    rulebook=HOST_RULEBOOK,
    driver="lvm",
    write_flags=(),
    host_id="5f0c8a52-6d1e-4b7a-9c33-0e2f7d41b9a6",
    host_state="ready",
    node_id="c41d9e07-2b58-4f63-a8d0-7b9e3c5a1f24",
)
_REQUEST = LastRequest(
    create_index=0,
    at=_NOW - timedelta(seconds=40),
    requested_bytes=20 * GIB,
    capacity_bytes=10 * GIB,
    volume_bytes=10 * GIB,
)

DIAGNOSED = {
    "record-unreadable": replace(_CSI, unreadable="its policy needs csi-read-volume"),
    "request-unanswered": replace(_CSI, last_request=_REQUEST),
    "host-volume-pending": replace(_HOST, host_state="pending"),
    "host-volume-unavailable": replace(_HOST, host_state="unavailable"),
    "size-ignored": replace(_HOST, driver="mkdir", volume_bytes=None, capacity_bytes=None),
}
REFUSED = {"host-volume-in-use": replace(_HOST, requested_bytes=20 * GIB, users=(User("8f3b2c1d"),), jobs=("db",))}
