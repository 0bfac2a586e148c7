"""A volume that shows each cause of damage on a host."""

from datetime import UTC, datetime

from volgrow.core.sizes import GIB
from volgrow.platforms.host.causes import RULEBOOK
from volgrow.platforms.host.facts import HostView


def view_of(size_bytes, **facts):
    sizes = dict.fromkeys(("requested_bytes", "volume_bytes", "capacity_bytes"), size_bytes)
    now = datetime(2030, 1, 1, 12, tzinfo=UTC)
    return HostView(rulebook=RULEBOOK, name="data", namespace="default", now=now, **sizes, **facts)


DIAGNOSED = {
    "record-damaged": view_of(None, record_damage="Input data was truncated"),
    "turned-read-only": view_of(2 * GIB, last_path="/mnt/data", turned_read_only=True),
    "image-cut-short": view_of(2 * GIB, image_damage="/var/lib/volgrow/images/data.img has 1GiB, and had 2GiB"),
}
REFUSED = {}
