"""The Controller service. It works on image files alone, so it needs no privilege."""

from contextlib import suppress

from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, MAX_BYTES, MIB, format_exact
from volgrow.csi import csi_pb2 as pb
from volgrow.driver import ext4, filesystems, loop, mount_notes, requests
from volgrow.driver.condition import condition, described
from volgrow.driver.images import ImageFolder, LockedImage, Recipe, id_for_name, is_id
from volgrow.driver.settings import DriverSettings, Expansion
from volgrow.driver.space import SECTOR_BYTES
from volgrow.linux.errors import CallFailed
from volgrow.linux.ext4 import Superblock
from volgrow.linux.holders import loop_holders
from volgrow.linux.loop_devices import devices_on

_DEFAULT_BYTES = GIB
_TOKEN_PREFIX = "after:"


def _is_raw(image: LockedImage, capability: pb.VolumeCapability) -> bool:
    """What is inside a raw device belongs to its user, even if it looks like a filesystem."""
    return capability.HasField("block") or not (image.recipe().filesystem or capability.HasField("mount"))


class ControllerService:
    def __init__(self, settings: DriverSettings) -> None:
        self._settings = settings
        self._space = settings.space
        self._images = ImageFolder(settings.images)

    def controller_get_capabilities(
        self, _: pb.ControllerGetCapabilitiesRequest
    ) -> pb.ControllerGetCapabilitiesResponse:
        names = ["CREATE_DELETE_VOLUME", "LIST_VOLUMES", "GET_CAPACITY", "GET_VOLUME", "VOLUME_CONDITION"]
        if self._settings.expansion is not Expansion.NODE:
            names.append("EXPAND_VOLUME")
        return pb.ControllerGetCapabilitiesResponse(capabilities=[{"rpc": {"type": name}} for name in names])

    def create_volume(self, request: pb.CreateVolumeRequest) -> pb.CreateVolumeResponse:
        requests.require(request, "name", "volume_capabilities")
        if request.volume_content_source.WhichOneof("type") or request.mutable_parameters:
            raise requests.invalid("snapshots, clones and mutable parameters are not supported")
        uses = [requests.read_use(capability) for capability in request.volume_capabilities]
        named = requests.named_filesystem(uses)
        # A volume that may be used raw stays blank until its first staging shows what it is for.
        filesystem = None if any(use.is_raw for use in uses) else named or self._settings.default_fs
        recipe = Recipe(filesystem, requests.is_thin(request.parameters))
        required, limit = requests.capacity_range(request.capacity_range)
        self._images.discard_abandoned()
        with self._images.lock(id_for_name(request.name)) as image:
            if not image.exists():
                self._create(image, recipe, self._first_size(required, limit, filesystem or named))
            made, size = image.recipe(), image.size_bytes()
            same_kind = made.filesystem == filesystem or bool(made.filesystem and filesystem and not named)
            if not (same_kind and made.thin == recipe.thin and required <= size <= (limit or MAX_BYTES)):
                kind = f"{'thin' if made.thin else 'reserved'} {made.filesystem or 'raw'}"
                message = f"volume {image.id} already exists with other settings: {format_exact(size)}, {kind}"
                raise CallFailed(Code.ALREADY_EXISTS, message)
            self._space.reserve_again(image)
            return pb.CreateVolumeResponse(volume=described(image))

    def _first_size(self, required: int, limit: int, filesystem: str | None) -> int:
        minimum = filesystems.FILESYSTEMS[filesystem].minimum_bytes if filesystem else MIB
        ceiling = min(limit or MAX_BYTES, self._space.max_volume_bytes)
        if minimum > ceiling:
            raise CallFailed(
                Code.OUT_OF_RANGE,
                f"{filesystem or 'a volume'} needs at least {format_exact(minimum)}, "
                f"but at most {format_exact(ceiling)} is allowed",
            )
        wanted = required or min(_DEFAULT_BYTES, ceiling - ceiling % SECTOR_BYTES)
        return self._space.choose_size(max(wanted, minimum), limit)

    def _create(self, image: LockedImage, recipe: Recipe, size_bytes: int) -> None:
        with image.creating(recipe) as path:
            self._space.extend(path, size_bytes, recipe)
            if recipe.filesystem:
                filesystems.make(recipe.filesystem, path, recipe, image.lock_fd)

    def delete_volume(self, request: pb.DeleteVolumeRequest) -> pb.DeleteVolumeResponse:
        requests.require(request, "volume_id")
        if is_id(request.volume_id):
            with self._images.lock(request.volume_id) as image:
                if image.exists() and loop.is_attached(image):
                    held = loop_holders(devices_on(image.path))
                    raise CallFailed(Code.FAILED_PRECONDITION, f"volume {image.id} is in use: {held}; free it first")
                image.remove()
                mount_notes.forget_all(image)
        return pb.DeleteVolumeResponse()

    def validate_volume_capabilities(
        self, request: pb.ValidateVolumeCapabilitiesRequest
    ) -> pb.ValidateVolumeCapabilitiesResponse:
        requests.require(request, "volume_id", "volume_capabilities")
        image = self._images.find(request.volume_id)
        try:
            named = requests.named_filesystem([requests.read_use(each) for each in request.volume_capabilities])
            thin = requests.is_thin(request.parameters)
        except CallFailed as objection:
            return pb.ValidateVolumeCapabilitiesResponse(message=str(objection))
        held = filesystems.identify(image.path)
        if named and held and named != held:
            return pb.ValidateVolumeCapabilitiesResponse(message=f"volume {image.id} holds {held}, not {named}")
        if "thin" in request.parameters and thin != image.recipe().thin:
            return pb.ValidateVolumeCapabilitiesResponse(message="the parameter thin cannot change after creation")
        confirmed = pb.ValidateVolumeCapabilitiesResponse.Confirmed(
            volume_context=request.volume_context,
            volume_capabilities=request.volume_capabilities,
            parameters=request.parameters,
        )
        return pb.ValidateVolumeCapabilitiesResponse(confirmed=confirmed)

    def list_volumes(self, request: pb.ListVolumesRequest) -> pb.ListVolumesResponse:
        if request.max_entries < 0:
            raise requests.invalid("max_entries is negative")
        if request.starting_token and not request.starting_token.startswith(_TOKEN_PREFIX):
            raise CallFailed(Code.ABORTED, "starting_token is not one of this driver's; list from the start")
        after = request.starting_token.removeprefix(_TOKEN_PREFIX)
        remaining = [image for image in self._images.all() if image.id > after]
        page = remaining[: request.max_entries or None]
        reply = pb.ListVolumesResponse(next_token=_TOKEN_PREFIX + page[-1].id if page != remaining else "")
        for image in page:
            with suppress(FileNotFoundError):  # deleted meanwhile
                reply.entries.add(volume=described(image), status={"volume_condition": condition(image)})
        return reply

    def controller_get_volume(self, request: pb.ControllerGetVolumeRequest) -> pb.ControllerGetVolumeResponse:
        requests.require(request, "volume_id")
        image = self._images.find(request.volume_id)
        return pb.ControllerGetVolumeResponse(volume=described(image), status={"volume_condition": condition(image)})

    def get_capacity(self, request: pb.GetCapacityRequest) -> pb.GetCapacityResponse:
        try:
            requests.named_filesystem([requests.read_use(each) for each in request.volume_capabilities])
        except CallFailed:  # no space here suits such a volume
            return pb.GetCapacityResponse(available_capacity=0, maximum_volume_size=pb.Int64Value(value=0))
        available = self._space.available_bytes(self._images.path) // MIB * MIB
        largest = min(self._space.max_volume_bytes, MAX_BYTES if requests.is_thin(request.parameters) else available)
        return pb.GetCapacityResponse(available_capacity=available, maximum_volume_size=pb.Int64Value(value=largest))

    def controller_expand_volume(self, request: pb.ControllerExpandVolumeRequest) -> pb.ControllerExpandVolumeResponse:
        if self._settings.expansion is Expansion.NODE:
            raise CallFailed(Code.UNIMPLEMENTED, "with --expansion node, volumes grow in NodeExpandVolume")
        requests.require(request, "volume_id", "capacity_range")
        required, limit = requests.capacity_range(request.capacity_range)
        self._images.discard_abandoned()
        with self._images.lock_existing(request.volume_id) as image:
            requests.check_expansion(image, request.volume_capability, limit)
            # A retry after a lost reply finds the size reached, while the filesystem may still be small.
            present = image.size_bytes()
            size = self._space.choose_size(required, limit) if required > present else present
            if loop.is_attached(image):
                self._expand_attached(image, size, request.volume_capability)
                node_step = True
            else:
                node_step = self._expand_detached(image, size, request.volume_capability)
            self._space.reserve_again(image)
            return pb.ControllerExpandVolumeResponse(capacity_bytes=size, node_expansion_required=node_step)

    def _expand_attached(self, image: LockedImage, size_bytes: int, capability: pb.VolumeCapability) -> None:
        if self._settings.expansion is Expansion.OFFLINE and size_bytes > image.size_bytes():
            message = f"volume {image.id} is in use, and this driver only supports offline expansion; unmount it"
            raise CallFailed(Code.FAILED_PRECONDITION, message)
        held, added_bytes = filesystems.identify(image.path), size_bytes - image.size_bytes()
        if held and added_bytes and not _is_raw(image, capability):
            filesystems.require_whole(image)
            filesystems.require_room_to_grow(image, held, added_bytes)
        self._space.extend(image.path, size_bytes, image.recipe())

    def _expand_detached(self, image: LockedImage, size_bytes: int, capability: pb.VolumeCapability) -> bool:
        """Returns whether a node step is still needed."""
        filesystems.repair_unfinished(image)
        recipe, held = image.recipe(), filesystems.identify(image.path)
        is_raw = _is_raw(image, capability)
        if not is_raw:
            filesystems.require_whole(image)
        if recipe.filesystem and not (is_raw or held or filesystems.is_blank(image.path)):
            message = f"{image.path} is damaged: the {recipe.filesystem} that it was made with cannot be found in it"
            raise CallFailed(Code.INTERNAL, message)
        grows_here = not is_raw and held == "ext4" and not Superblock.read(image.path).fills(size_bytes)
        if grows_here:
            # Every refusal comes before the image grows, the quick ones first.
            if size_bytes > image.size_bytes():
                self._space.require_room(image.path, size_bytes, recipe)
            filesystems.require_room_to_grow(image, "ext4", size_bytes - Superblock.read(image.path).size_bytes)
            ext4.check_before_growth(image)
        self._space.extend(image.path, size_bytes, recipe)
        if grows_here:
            filesystems.grow_detached(image)
        return not is_raw and held in ("xfs", "btrfs")
