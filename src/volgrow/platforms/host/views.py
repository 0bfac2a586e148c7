"""A host volume's record as the view that every platform supplies."""

from dataclasses import dataclass
from datetime import UTC, datetime

from volgrow.core.view import Fault, Layer, User, VolumeView
from volgrow.platforms.host import kernel
from volgrow.platforms.host.causes import RULEBOOK
from volgrow.platforms.host.machine import Machine
from volgrow.platforms.host.record import HostVolume


@dataclass(frozen=True, slots=True, kw_only=True)
class HostView(VolumeView):
    """An id is enough to find it, whatever namespace its file gives."""

    kind = "host"

    @property
    def target(self) -> str:
        return self.name

    @property
    def target_namespace(self) -> None:
        return None


def view_of(
    machine: Machine, volume: HostVolume, *, worked_on: bool = False, mount_points: frozenset[str] | None = None
) -> VolumeView:
    claim, mount = volume.claim, volume.mount
    live = kernel.is_live(mount, mount_points)
    errors = {Layer.CONTROLLER: claim.controller_error, Layer.NODE: claim.node_error}
    return HostView(
        rulebook=RULEBOOK,
        name=volume.id,
        namespace=volume.spec.namespace or "default",
        now=datetime.now(UTC),
        command_flags=machine.command_flags,
        driver=volume.spec.plugin_id,
        requested_bytes=claim.requested_bytes or None,
        allocated_bytes=claim.allocated_bytes or None,
        volume_bytes=volume.backing.size_bytes or None,
        capacity_bytes=claim.capacity_bytes or None,
        limit_bytes=volume.spec.capacity_max_bytes or None,
        usage=kernel.measure(mount) if mount and live else None,
        is_block=volume.ref.access.is_block,
        state=claim.state,
        node_step_owed=claim.node_step_owed,
        outcome_unknown=claim.outcome_unknown,
        since=volume.request_times[-1] if claim.state and volume.request_times else None,
        expanded_at=volume.expanded_at,
        faults=tuple(Fault(layer, message, volume.failed_at) for layer, message in errors.items() if message),
        users=(User(mount.place.publish_path, read_only=mount.place.read_only, running=live),) if mount else (),
        being_worked_on=worked_on,
        driver_warning=volume.driver_warning,
    )
