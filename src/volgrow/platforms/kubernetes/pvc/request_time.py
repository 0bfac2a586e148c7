"""When a size was requested, for a PVC whose managedFields no longer say: volgrow gives up the field that it wrote."""

from datetime import datetime

from volgrow.platforms.kubernetes.pvc.objects import DetailedPvc, parse_time

REQUESTED = "volgrow.io/requested"


def request_note(pvc: DetailedPvc, time: str) -> dict[str, str]:
    return {REQUESTED: f"{pvc.spec.resources.requests.storage} at {time}"}


def requested_at(pvc: DetailedPvc) -> datetime | None:
    size, _, time = pvc.metadata.annotations.get(REQUESTED, "").partition(" at ")
    noted = parse_time(time) if size == pvc.spec.resources.requests.storage else None
    return pvc.written_at(lambda writer: writer.set_spec_size) or noted
