"""CSI calls in our own terms, for any driver. A call that fails raises `DriverError`, unless it says otherwise."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Self

from google.protobuf.message import Message

from volgrow.core.expansion import Grown
from volgrow.core.failures import Code, Failure
from volgrow.core.view import Usage
from volgrow.csi import csi_pb2 as pb
from volgrow.csi.channel import Channel, FinishedCall, Reply, without_secrets
from volgrow.csi.terms import Access, DriverError, DriverInfo, NewVolume, Placement, VolumeInfo, VolumeRef

_PAGE_SIZE = 500


def capability_message(access: Access) -> pb.VolumeCapability:
    fields: dict[str, Any] = {"access_mode": {"mode": access.mode.value}}
    if access.is_block:
        return pb.VolumeCapability(block={}, **fields)
    return pb.VolumeCapability(mount={"fs_type": access.fs_type, "mount_flags": access.mount_flags}, **fields)


def _capability_names(capabilities: Sequence[Message]) -> frozenset[str]:
    """Each capability wraps one message with an enum called `type`. Values newer than our definitions are skipped."""
    inner = [value for capability in capabilities for _, value in capability.ListFields()]
    known = (value.DESCRIPTOR.fields_by_name["type"].enum_type.values_by_number.get(value.type) for value in inner)
    return frozenset(value.name for value in known if value)


def _volume_info(volume: pb.Volume, abnormal: str | None = None) -> VolumeInfo:
    size = volume.capacity_bytes if volume.capacity_bytes > 0 else None
    return VolumeInfo(volume.volume_id, size, dict(volume.volume_context), abnormal)


def _sensitive(volume: VolumeRef) -> list[str]:
    return [*volume.secrets.values(), *volume.access.mount_flags]


class CsiClient:
    def __init__(
        self, endpoint: str, timeout_seconds: float, observe: Callable[[FinishedCall], None] | None = None
    ) -> None:
        self.channel = Channel(endpoint, timeout_seconds, observe)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.channel.close()

    async def _call_on(
        self, volume: VolumeRef, request_type: type[Message], reply_type: type[Reply], **fields: object
    ) -> Reply:
        """Send the id, and whichever of the secrets, capability and context this request has room for."""
        common = {
            "volume_id": volume.volume_id,
            "secrets": volume.secrets,
            "volume_context": volume.context,
            "volume_capability": capability_message(volume.access),
        }
        known = request_type.DESCRIPTOR.fields_by_name
        request = request_type(**{name: value for name, value in common.items() if name in known}, **fields)
        return await self.channel.call(request, reply_type, _sensitive(volume))

    async def is_ready(self) -> bool:
        reply = await self.channel.call(pb.ProbeRequest(), pb.ProbeResponse)
        return reply.ready.value or not reply.HasField("ready")

    async def describe(self, *, controller_only: bool = False) -> DriverInfo:
        """With `controller_only`, the node is asked only if the controller cannot expand."""
        call = self.channel.call
        info = await call(pb.GetPluginInfoRequest(), pb.GetPluginInfoResponse)
        plugin = await self._capabilities(pb.GetPluginCapabilitiesRequest(), pb.GetPluginCapabilitiesResponse)
        controller = node = frozenset[str]()
        if "CONTROLLER_SERVICE" in plugin:
            request = pb.ControllerGetCapabilitiesRequest()
            controller = await self._capabilities(request, pb.ControllerGetCapabilitiesResponse)
        if not (controller_only and "EXPAND_VOLUME" in controller):
            node = await self._capabilities(pb.NodeGetCapabilitiesRequest(), pb.NodeGetCapabilitiesResponse)
        return DriverInfo(name=info.name, version=info.vendor_version, plugin=plugin, controller=controller, node=node)

    async def _capabilities(self, request: Message, reply_type: type[Any]) -> frozenset[str]:
        try:
            return _capability_names((await self.channel.call(request, reply_type)).capabilities)
        except DriverError as error:
            if error.code is Code.UNIMPLEMENTED:  # this socket serves only the driver's other half
                return frozenset()
            raise

    async def create(self, new: NewVolume) -> VolumeInfo:
        request = pb.CreateVolumeRequest(
            name=new.name,
            volume_capabilities=[capability_message(access) for access in new.accesses],
            parameters=new.parameters,
            secrets=new.secrets,
        )
        if new.required_bytes or new.limit_bytes:
            request.capacity_range.required_bytes = new.required_bytes
            request.capacity_range.limit_bytes = new.limit_bytes
        if new.snapshot_id:
            request.volume_content_source.snapshot.snapshot_id = new.snapshot_id
        if new.clone_id:
            request.volume_content_source.volume.volume_id = new.clone_id
        for segments in new.required_topologies:
            request.accessibility_requirements.requisite.add(segments=segments)
        for segments in new.preferred_topologies:
            request.accessibility_requirements.preferred.add(segments=segments)
        return _volume_info((await self.channel.call(request, pb.CreateVolumeResponse)).volume)

    async def delete(self, volume: VolumeRef) -> None:
        await self._call_on(volume, pb.DeleteVolumeRequest, pb.DeleteVolumeResponse)

    async def objection_to(
        self, volume: VolumeRef, accesses: Sequence[Access], parameters: Mapping[str, str]
    ) -> str | None:
        """Why the volume cannot be used in these ways, or None if the driver confirms that it can."""
        reply = await self._call_on(
            volume,
            pb.ValidateVolumeCapabilitiesRequest,
            pb.ValidateVolumeCapabilitiesResponse,
            volume_capabilities=[capability_message(access) for access in accesses],
            parameters=parameters,
        )
        if reply.HasField("confirmed"):
            return None
        return without_secrets(reply.message, _sensitive(volume)) or "the driver did not confirm the capabilities"

    async def get_volume(self, volume: VolumeRef) -> VolumeInfo:
        reply = await self._call_on(volume, pb.ControllerGetVolumeRequest, pb.ControllerGetVolumeResponse)
        condition = reply.status.volume_condition
        abnormal = without_secrets(condition.message, _sensitive(volume)) if condition.abnormal else None
        return _volume_info(reply.volume, abnormal)

    async def list_volumes(self) -> dict[str, VolumeInfo]:
        found: dict[str, VolumeInfo] = {}
        tokens = [""]
        while True:
            request = pb.ListVolumesRequest(max_entries=_PAGE_SIZE, starting_token=tokens[-1])
            page = await self.channel.call(request, pb.ListVolumesResponse)
            found |= {entry.volume.volume_id: _volume_info(entry.volume) for entry in page.entries}
            if page.next_token in tokens:  # empty at the end; a repeat would never end
                return found
            tokens.append(page.next_token)

    async def expand(self, volume: VolumeRef, size_bytes: int, limit_bytes: int = 0) -> Grown | Failure:
        """ControllerExpandVolume. A failure is an answer for the state machine, so it is returned."""
        try:
            reply = await self._call_on(
                volume,
                pb.ControllerExpandVolumeRequest,
                pb.ControllerExpandVolumeResponse,
                capacity_range=pb.CapacityRange(required_bytes=size_bytes, limit_bytes=limit_bytes),
            )
        except DriverError as error:
            return error.failure
        return Grown(reply.capacity_bytes, reply.node_expansion_required)

    async def modify(self, volume: VolumeRef, parameters: Mapping[str, str]) -> None:
        await self._call_on(
            volume, pb.ControllerModifyVolumeRequest, pb.ControllerModifyVolumeResponse, mutable_parameters=parameters
        )

    async def _node_info(self) -> pb.NodeGetInfoResponse:
        return await self.channel.call(pb.NodeGetInfoRequest(), pb.NodeGetInfoResponse)

    async def node_topology(self) -> dict[str, str]:
        """The labels by which the driver tells its own node from others."""
        return dict((await self._node_info()).accessible_topology.segments)

    async def attach(self, volume: VolumeRef, *, read_only: bool = False) -> dict[str, str]:
        """Attach the volume to the driver's own node, and return the publish context."""
        reply = await self._call_on(
            volume,
            pb.ControllerPublishVolumeRequest,
            pb.ControllerPublishVolumeResponse,
            node_id=(await self._node_info()).node_id,
            readonly=read_only,
        )
        return dict(reply.publish_context)

    async def detach(self, volume: VolumeRef) -> None:
        node_id = (await self._node_info()).node_id
        await self._call_on(
            volume, pb.ControllerUnpublishVolumeRequest, pb.ControllerUnpublishVolumeResponse, node_id=node_id
        )

    async def stage(self, volume: VolumeRef, place: Placement) -> None:
        await self._call_on(
            volume,
            pb.NodeStageVolumeRequest,
            pb.NodeStageVolumeResponse,
            staging_target_path=place.staging_path,
            publish_context=place.publish_context,
        )

    async def unstage(self, volume: VolumeRef, place: Placement) -> None:
        await self._call_on(
            volume, pb.NodeUnstageVolumeRequest, pb.NodeUnstageVolumeResponse, staging_target_path=place.staging_path
        )

    async def publish(self, volume: VolumeRef, place: Placement) -> None:
        await self._call_on(
            volume,
            pb.NodePublishVolumeRequest,
            pb.NodePublishVolumeResponse,
            target_path=place.publish_path,
            staging_target_path=place.staging_path,
            readonly=place.read_only,
            publish_context=place.publish_context,
        )

    async def unpublish(self, volume: VolumeRef, place: Placement) -> None:
        await self._call_on(
            volume, pb.NodeUnpublishVolumeRequest, pb.NodeUnpublishVolumeResponse, target_path=place.publish_path
        )

    async def expand_on_node(self, volume: VolumeRef, place: Placement, size_bytes: int) -> int | None:
        """NodeExpandVolume. Returns the size that the driver reports, which is optional."""
        reply = await self._call_on(
            volume,
            pb.NodeExpandVolumeRequest,
            pb.NodeExpandVolumeResponse,
            volume_path=place.publish_path,
            staging_target_path=place.staging_path,
            capacity_range=pb.CapacityRange(required_bytes=size_bytes),
        )
        return reply.capacity_bytes or None

    async def usage(self, volume: VolumeRef, place: Placement) -> Usage | None:
        reply = await self._call_on(
            volume,
            pb.NodeGetVolumeStatsRequest,
            pb.NodeGetVolumeStatsResponse,
            volume_path=place.publish_path,
            staging_target_path=place.staging_path,
        )
        by_unit = {usage.unit: usage for usage in reply.usage if usage.total > 0}
        space, inodes = by_unit.get(pb.VolumeUsage.BYTES), by_unit.get(pb.VolumeUsage.INODES)
        if space is None or not (space.used or space.available):
            return None  # only the total is required, and a missing figure must not read as a full disk
        return Usage(
            filesystem_bytes=space.total,
            used_bytes=space.used or space.total - space.available,
            available_bytes=space.available,
            sampled_at=datetime.now(UTC),
            inodes=inodes.total if inodes else None,
            inodes_free=inodes.available if inodes else None,
            inodes_used=inodes.used if inodes else None,
        )
