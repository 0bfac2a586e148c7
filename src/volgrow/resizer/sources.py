"""What a PersistentVolume is to its CSI driver, including the seven in-tree types that were migrated to one."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import unquote

from volgrow.core.errors import Refused
from volgrow.csi.terms import Access, AccessMode
from volgrow.kube.objects import Reference
from volgrow.platforms.kubernetes.objects.minimal import InTreeSource, Pv

_AZURE_ACCOUNT = re.compile(r"azure-storage-account-(.+)-secret")
_GCE_DRIVER = "pd.csi.storage.gke.io"
_PORTWORX_DRIVER = "pxd.portworx.com"


def _aws_id(source: InTreeSource, _: Pv) -> str:
    if not source.volume_id.startswith("aws://"):
        return source.volume_id
    volume_id = unquote(source.volume_id.removeprefix("aws://").partition("/")[2]).strip("/")
    if not re.fullmatch(r"vol-[^/]*", volume_id):
        raise Refused(f"the AWS volume id {source.volume_id!r} is not of the form aws://ZONE/vol-ID")
    return volume_id


def _gce_id(source: InTreeSource, volume: Pv) -> str:
    labels = volume.metadata.labels
    zones = (labels.beta_zone or labels.zone or "UNSPECIFIED").split("__")
    if len(zones) == 1:
        return f"projects/UNSPECIFIED/zones/{zones[0]}/disks/{source.pd_name}"
    regions = {zone.rpartition("-")[0] for zone in zones}
    if len(regions) != 1 or any(zone.count("-") != 2 for zone in zones):
        raise Refused(f"the zones {', '.join(zones)} in the volume's label are not those of one region")
    return f"projects/UNSPECIFIED/regions/{regions.pop()}/disks/{source.pd_name}"


def _azure_disk_id(source: InTreeSource, _: Pv) -> str:
    if source.kind is not None and source.kind.lower() != "managed":
        raise Refused(f"the Azure disk is of kind {source.kind}, and only managed disks were migrated to CSI")
    return source.disk_uri


def _azure_file_id(source: InTreeSource, volume: Pv) -> str:
    bound = volume.spec.claim_ref
    namespace = source.secret_namespace or (bound and bound.namespace)
    if not namespace:
        raise Refused("the Azure file share has no secretNamespace, and no claim to take one from")
    account = _AZURE_ACCOUNT.search(source.secret_name)
    group = volume.metadata.annotations.azure_file_resource_group
    parts = (group, account[1] if account else source.secret_name, source.share_name, volume.metadata.name, namespace)
    return "#".join(parts)


@dataclass(frozen=True, slots=True)
class _CsiMigration:
    field: str  # of the volume's spec
    volume_id: Callable[[InTreeSource, Pv], str]


MIGRATIONS = {
    "ebs.csi.aws.com": _CsiMigration("aws_elastic_block_store", _aws_id),
    _GCE_DRIVER: _CsiMigration("gce_persistent_disk", _gce_id),
    "disk.csi.azure.com": _CsiMigration("azure_disk", _azure_disk_id),
    "file.csi.azure.com": _CsiMigration("azure_file", _azure_file_id),
    "cinder.csi.openstack.org": _CsiMigration("cinder", lambda source, _: source.volume_id),
    "csi.vsphere.vmware.com": _CsiMigration("vsphere_volume", lambda source, _: source.volume_path),
    _PORTWORX_DRIVER: _CsiMigration("portworx_volume", lambda source, _: source.volume_id),
}


@dataclass(frozen=True, slots=True)
class PvSource:
    volume_id: str
    fs_type: str
    access_modes: frozenset[str]
    expand_secret: Reference | None


def _in_tree_source(volume: Pv, driver: str) -> InTreeSource | None:
    source: InTreeSource | None = getattr(volume.spec, MIGRATIONS[driver].field) if driver in MIGRATIONS else None
    return source


def is_served_by(volume: Pv, driver: str) -> bool:
    """Only the volume's own source counts, since anyone who may edit a claim can write its annotations."""
    csi = volume.spec.csi
    return csi.driver == driver if csi else _in_tree_source(volume, driver) is not None


def source_of(volume: Pv, driver: str) -> PvSource:
    """For a volume that the driver serves. Raises `Refused` if it cannot be named to the driver."""
    modes = frozenset(volume.spec.access_modes)
    if csi := volume.spec.csi:
        source = PvSource(csi.volume_handle, csi.fs_type, modes, csi.controller_expand_secret_ref)
    else:
        in_tree = _in_tree_source(volume, driver)
        assert in_tree is not None
        if driver == _GCE_DRIVER and modes - {"ReadOnlyMany"}:
            modes = frozenset({"ReadWriteOnce"})  # the in-tree plugin accepted modes that a disk cannot have
        secret = _portworx_secret(volume) if driver == _PORTWORX_DRIVER else None
        source = PvSource(MIGRATIONS[driver].volume_id(in_tree, volume), in_tree.fs_type, modes, secret)
    if not source.volume_id:
        raise Refused(f"volume {volume.metadata.name} has an empty volume handle")
    return source


def _portworx_secret(volume: Pv) -> Reference | None:
    notes = volume.metadata.annotations
    if notes.portworx_secret_name is None or notes.portworx_secret_namespace is None:
        return None
    return Reference(notes.portworx_secret_name, notes.portworx_secret_namespace)


def modify_secret(volume: Pv, source: PvSource) -> Reference | None:
    notes = volume.metadata.annotations
    if notes.modify_secret_name and notes.modify_secret_namespace:
        return Reference(notes.modify_secret_name, notes.modify_secret_namespace)
    return source.expand_secret


def access_of(volume: Pv, source: PvSource, controller_capabilities: frozenset[str]) -> Access:
    mode = _access_mode(source.access_modes, counts_writers="SINGLE_NODE_MULTI_WRITER" in controller_capabilities)
    if volume.spec.volume_mode == "Block":
        return Access(mode, is_block=True)
    return Access(mode, fs_type=source.fs_type, mount_flags=volume.spec.mount_options)


def _access_mode(modes: frozenset[str], *, counts_writers: bool) -> AccessMode:
    if modes == {"ReadWriteOncePod"}:
        return AccessMode.SINGLE_NODE_SINGLE_WRITER if counts_writers else AccessMode.SINGLE_NODE_WRITER
    if modes == {"ReadWriteOnce"}:
        return AccessMode.SINGLE_NODE_MULTI_WRITER if counts_writers else AccessMode.SINGLE_NODE_WRITER
    if modes == {"ReadOnlyMany"}:
        return AccessMode.MULTI_NODE_READER_ONLY
    if "ReadWriteMany" in modes and "ReadWriteOncePod" not in modes:
        return AccessMode.MULTI_NODE_MULTI_WRITER
    raise Refused(f"CSI has no access mode for [{', '.join(sorted(modes))}]; give the volume one access mode")
