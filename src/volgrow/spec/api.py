"""A volume under the names of Nomad's API. As in Nomad, a list or map with nothing in it is null."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from volgrow.core.text import MASK
from volgrow.spec.volume import Capability, HostVolumeFields, VolumeFile, VolumeSpec


def _map(values: Mapping[str, str]) -> dict[str, str] | None:
    return dict(sorted(values.items())) or None


def _topologies(topologies: tuple[Mapping[str, str], ...]) -> list[dict[str, Any]] | None:
    return [{"Segments": _map(segments)} for segments in topologies] or None


def _capabilities(capabilities: Iterable[Capability]) -> list[dict[str, str]] | None:
    return [{"AccessMode": each.access_mode, "AttachmentMode": each.attachment_mode} for each in capabilities] or None


def api_fields(spec: VolumeSpec) -> dict[str, Any]:
    """The fields that the nomad command sends for this volume, secrets included."""
    options, topology = spec.mount_options, spec.topology_request
    return {
        "ID": spec.id,
        "Name": spec.name,
        "Namespace": spec.namespace,
        "ExternalID": spec.external_id,
        "PluginID": spec.plugin_id,
        "RequestedCapacityMin": spec.capacity_min_bytes,
        "RequestedCapacityMax": spec.capacity_max_bytes,
        "RequestedCapabilities": _capabilities(spec.capabilities),
        "MountOptions": options and {"FSType": options.fs_type, "MountFlags": list(options.mount_flags) or None},
        "Secrets": _map(spec.secrets),
        "Parameters": _map(spec.parameters),
        "Context": _map(spec.context),
        "RequestedTopologies": topology
        and {"Required": _topologies(topology.required), "Preferred": _topologies(topology.preferred)},
        "SnapshotID": spec.snapshot_id,
        "CloneID": spec.clone_id,
    }


def host_api_fields(spec: VolumeSpec, host: HostVolumeFields) -> dict[str, Any]:
    """The same for a dynamic host volume."""
    constraints = [
        {"LTarget": one.attribute, "RTarget": one.value, "Operand": one.operator} for one in host.constraints
    ]
    return {
        "ID": spec.id,
        "Name": spec.name,
        "Namespace": spec.namespace,
        "PluginID": spec.plugin_id,
        "NodeID": host.node_id,
        "NodePool": host.node_pool,
        "Constraints": constraints or None,
        "RequestedCapacityMinBytes": spec.capacity_min_bytes,
        "RequestedCapacityMaxBytes": spec.capacity_max_bytes,
        "CapacityBytes": host.capacity_bytes,
        "RequestedCapabilities": _capabilities(spec.capabilities),
        "Parameters": _map(spec.parameters),
        "HostPath": host.host_path,
    }


def masked_api_fields(file: VolumeFile) -> dict[str, Any]:
    """The fields of either type, fit to print: each secret's value and each mount flag is masked."""
    spec = file.volume
    if file.host:
        return host_api_fields(spec, file.host)
    options = spec.mount_options and replace(spec.mount_options, mount_flags=(MASK,) * len(spec.mount_flags))
    return api_fields(replace(spec, secrets=dict.fromkeys(spec.secrets, MASK), mount_options=options))
