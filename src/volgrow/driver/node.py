"""The Node service."""

import os
from contextlib import suppress
from pathlib import Path

from volgrow.core.failures import Code
from volgrow.core.sizes import format_exact
from volgrow.csi import csi_pb2 as pb
from volgrow.driver import filesystems, loop, requests
from volgrow.driver.condition import condition
from volgrow.driver.images import ImageFolder, LockedImage
from volgrow.driver.loop import LoopDevice
from volgrow.driver.mount_notes import MountNote
from volgrow.driver.publishing import publish
from volgrow.driver.settings import DriverSettings, Expansion
from volgrow.driver.staging import RAW_NODE, mounts_at, stage
from volgrow.linux import mounts
from volgrow.linux.errors import CallFailed
from volgrow.linux.mounts import Mount


def _unmount_own(device: LoopDevice | None, point: Path) -> None:
    """Unmount this volume, or the file of a device that is gone, and nothing else that may be at the path."""
    while (mount := mounts.mount_at(point)) and mount.loop_name:
        if not ((device and mount.loop_name == device.name) or loop.is_free(mount.loop_name)):
            return
        mounts.unmount(point)


def _remove_mount_point(point: Path) -> None:
    """Remove an empty folder or file. Anything with contents is not ours."""
    with suppress(OSError):
        if point.is_dir():
            point.rmdir()
        elif point.is_file() and point.stat().st_size == 0:
            point.unlink()


def _usage(device: LoopDevice, mount: Mount) -> list[pb.VolumeUsage]:
    if mount.is_raw:
        return [pb.VolumeUsage(unit="BYTES", total=device.size_bytes())]
    found = os.statvfs(mount.point)
    total, free, available = (blocks * found.f_frsize for blocks in (found.f_blocks, found.f_bfree, found.f_bavail))
    return [
        pb.VolumeUsage(unit="BYTES", total=total, used=total - free, available=available),
        pb.VolumeUsage(unit="INODES", total=found.f_files, used=found.f_files - found.f_ffree, available=found.f_ffree),
    ]


def _require_root() -> None:
    if os.geteuid() != 0:
        raise CallFailed(Code.PERMISSION_DENIED, "loop devices and mounts need root; run this as root")


class NodeService:
    def __init__(self, settings: DriverSettings) -> None:
        self._settings = settings
        self._space = settings.space
        self._images = ImageFolder(settings.images)

    def node_get_info(self, _: pb.NodeGetInfoRequest) -> pb.NodeGetInfoResponse:
        return pb.NodeGetInfoResponse(node_id=self._settings.node_id)

    def node_get_capabilities(self, _: pb.NodeGetCapabilitiesRequest) -> pb.NodeGetCapabilitiesResponse:
        names = ["STAGE_UNSTAGE_VOLUME", "GET_VOLUME_STATS", "EXPAND_VOLUME", "VOLUME_CONDITION"]
        return pb.NodeGetCapabilitiesResponse(capabilities=[{"rpc": {"type": name}} for name in names])

    def node_stage_volume(self, request: pb.NodeStageVolumeRequest) -> pb.NodeStageVolumeResponse:
        requests.require(request, "volume_id", "staging_target_path", "volume_capability")
        point = requests.real_path(request.staging_target_path)
        use = requests.read_use(request.volume_capability, Code.FAILED_PRECONDITION)
        _require_root()
        with self._images.lock_existing(request.volume_id) as image:
            stage(image, point, use, self._settings.default_fs)
            self._space.reserve_again(image)
        return pb.NodeStageVolumeResponse()

    def node_unstage_volume(self, request: pb.NodeUnstageVolumeRequest) -> pb.NodeUnstageVolumeResponse:
        requests.require(request, "volume_id", "staging_target_path")
        point = requests.real_path(request.staging_target_path)
        with self._images.lock(request.volume_id) as image:
            with loop.device_of(image) as device:
                _unmount_own(device, point)
                _unmount_own(device, point / RAW_NODE)
                if not mounts.mount_at(point):
                    _remove_mount_point(point / RAW_NODE)
                    MountNote(image, point).remove()
                if device is None or mounts.mounts_of(device.name):
                    return pb.NodeUnstageVolumeResponse()
                device.detach_on_close()
            loop.wait_until_detached(image)
        return pb.NodeUnstageVolumeResponse()

    def node_publish_volume(self, request: pb.NodePublishVolumeRequest) -> pb.NodePublishVolumeResponse:
        requests.require(request, "volume_id", "target_path", "volume_capability")
        point = requests.real_path(request.target_path)
        use = requests.read_use(request.volume_capability, Code.FAILED_PRECONDITION)
        if not request.staging_target_path:
            raise CallFailed(Code.FAILED_PRECONDITION, "staging_target_path is required; stage the volume first")
        with self._images.lock_existing(request.volume_id) as image, loop.device_of(image) as device:
            publish(image, device, request.staging_target_path, point, use, read_only=request.readonly)
        return pb.NodePublishVolumeResponse()

    def node_unpublish_volume(self, request: pb.NodeUnpublishVolumeRequest) -> pb.NodeUnpublishVolumeResponse:
        requests.require(request, "volume_id", "target_path")
        point = requests.real_path(request.target_path)
        with self._images.lock(request.volume_id) as image, loop.device_of(image) as device:
            _unmount_own(device, point)
            _remove_mount_point(point)
            if not mounts.mount_at(point):
                MountNote(image, point).remove()
        return pb.NodeUnpublishVolumeResponse()

    def node_get_volume_stats(self, request: pb.NodeGetVolumeStatsRequest) -> pb.NodeGetVolumeStatsResponse:
        requests.require(request, "volume_id", "volume_path")
        image = self._images.find(request.volume_id)
        with loop.device_of(image) as device:
            found = mounts_at(device, request.volume_path)
            if device is None or not found:
                raise CallFailed(Code.NOT_FOUND, f"volume {image.id} is not mounted at {request.volume_path}")
            problem = None if found[0].is_raw else filesystems.shortfall(device, found[0])
            usage = _usage(device, found[0])
        return pb.NodeGetVolumeStatsResponse(usage=usage, volume_condition=condition(image, problem))

    def node_expand_volume(self, request: pb.NodeExpandVolumeRequest) -> pb.NodeExpandVolumeResponse:
        requests.require(request, "volume_id", "volume_path")
        required, limit = requests.capacity_range(request.capacity_range)
        with self._images.lock_existing(request.volume_id) as image, loop.device_of(image) as device:
            requests.check_expansion(image, request.volume_capability, limit)
            found = mounts_at(device, request.staging_target_path, request.volume_path)
            if device is None or not found:
                _require_root()
                # Not NOT_FOUND, which callers take for a volume that is gone.
                message = f"volume {image.id} is not mounted at {request.volume_path}; it grows when it is next mounted"
                raise CallFailed(Code.FAILED_PRECONDITION, message)
            if not found[0].is_raw:
                filesystems.require_whole(image)
            if required > image.size_bytes():
                self._grow_image(image, required, limit)
            device.refresh(image)
            try:
                if not found[0].is_raw:
                    # A read-only publish path lies over a staging mount that is usually writable.
                    choices = found + mounts.uncovered_mounts_of(device.name)
                    filesystems.grow_mounted(image, device, min(choices, key=lambda mount: mount.options.read_only))
            finally:
                self._space.reserve_again(image)
            return pb.NodeExpandVolumeResponse(capacity_bytes=image.size_bytes())

    def _grow_image(self, image: LockedImage, required: int, limit: int) -> None:
        if self._settings.expansion is not Expansion.NODE:
            raise CallFailed(
                Code.OUT_OF_RANGE,
                f"volume {image.id} has {format_exact(image.size_bytes())}, not {format_exact(required)}; "
                "ControllerExpandVolume must come first",
            )
        self._images.discard_abandoned()
        self._space.extend(image.path, self._space.choose_size(required, limit), image.recipe())
