"""A host volume's record as the view that every platform supplies."""

from dataclasses import replace
from datetime import UTC, datetime

from volgrow.core.expansion import ResizeState
from volgrow.core.failures import Code, Failure
from volgrow.core.sizes import format_exact
from volgrow.core.view import Fault, Layer, User
from volgrow.platforms.host import kernel
from volgrow.platforms.host.causes import RULEBOOK
from volgrow.platforms.host.facts import HostView
from volgrow.platforms.host.machine import Machine
from volgrow.platforms.host.record import HostVolume, RecordedMount
from volgrow.platforms.host.store import DamagedRow


def view_of_damaged(machine: Machine, damaged: DamagedRow) -> HostView:
    return HostView(
        rulebook=RULEBOOK,
        name=damaged.id,
        namespace=None,
        now=datetime.now(UTC),
        command_flags=machine.command_flags,
        driver=damaged.plugin_id,
        requested_bytes=None,
        volume_bytes=None,
        capacity_bytes=None,
        record_damage=damaged.problem,
    )


def view_of(
    machine: Machine, volume: HostVolume, *, worked_on: bool = False, table: kernel.MountTable | None = None
) -> HostView:
    claim = volume.claim
    errors = {Layer.CONTROLLER: claim.controller_error, Layer.NODE: claim.node_error}
    view = HostView(
        rulebook=RULEBOOK,
        name=volume.id,
        uid=volume.uid,
        namespace=volume.spec.namespace or "default",
        now=datetime.now(UTC),
        command_flags=machine.command_flags,
        driver=volume.spec.plugin_id,
        requested_bytes=claim.requested_bytes or None,
        allocated_bytes=claim.allocated_bytes or None,
        volume_bytes=volume.backing.size_bytes or None,
        capacity_bytes=claim.capacity_bytes or None,
        limit_bytes=volume.spec.capacity_max_bytes or None,
        is_block=volume.ref.access.is_block,
        state=claim.state,
        node_step_owed=claim.node_step_owed,
        outcome_unknown=claim.outcome_unknown,
        since=volume.request_times[-1] if claim.state and volume.request_times else None,
        expanded_at=volume.expanded_at,
        faults=tuple(Fault(layer, message, volume.failed_at) for layer, message in errors.items() if message),
        users=(),
        last_path=volume.last_path or None,
        being_worked_on=worked_on,
        driver_warning=volume.driver_warning,
    )
    if volume.mount:
        view = _with_mount(view, volume.mount, kernel.mount_table() if table is None else table)
    return _with_image(view, machine, volume)


def _with_mount(view: HostView, mount: RecordedMount, table: kernel.MountTable) -> HostView:
    place, is_live = mount.place, kernel.is_live(mount, table)
    user = User(place.publish_path, read_only=place.read_only, running=is_live)
    view = replace(view, users=(user,), last_path=place.publish_path)
    if not is_live:
        return view
    entry = kernel.entry_of(mount, table)
    return replace(
        view,
        usage=kernel.measure(mount, table),
        unseen=_unmeasured(mount, table),
        turned_read_only=bool(entry and entry.read_only and not place.read_only),
    )


def _unmeasured(mount: RecordedMount, table: kernel.MountTable | None) -> tuple[str, ...]:
    if mount.invisible:
        return (f"its filesystem (the kernel shows no mount at {mount.place.publish_path})",)
    if kernel.is_covered(mount, table):
        return (f"its filesystem (something else is mounted on top of {mount.place.publish_path})",)
    return ()


def _with_image(view: HostView, machine: Machine, volume: HostVolume) -> HostView:
    image = machine.image_of(volume)
    if image is None:
        return view
    try:
        size_bytes = image.stat().st_size
    except FileNotFoundError:
        return as_missing(view, Failure.from_status(Code.NOT_FOUND, f"there is no image {image}"))
    except (OSError, ValueError):
        return replace(view, unseen=(*view.unseen, f"its image ({image})"))
    # resize2fs cuts a tail off for a moment, and its note then keeps the size.
    if size_bytes >= volume.claim.capacity_bytes or image.with_suffix(".unfinished").is_symlink():
        return view
    sizes = f"{format_exact(size_bytes)}, and had {format_exact(volume.claim.capacity_bytes)}"
    return replace(view, image_damage=f"{image} has {sizes}")


def as_missing(view: HostView, failure: Failure) -> HostView:
    """As any resize would leave it, since a disk that its driver cannot find is not ready."""
    fault = Fault(Layer.CONTROLLER, failure.message, view.now)
    state = ResizeState.CONTROLLER_INFEASIBLE
    return replace(view, state=state, allocated_bytes=None, outcome_unknown=False, faults=(fault,))
