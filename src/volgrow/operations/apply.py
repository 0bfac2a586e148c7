"""Making volumes match their files, on this host or on Nomad."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol, cast

from volgrow.core.errors import BadInput
from volgrow.core.targets import Scope, Target
from volgrow.core.view import VolumeView
from volgrow.operations.flags import check_usage
from volgrow.operations.targets import entry_for
from volgrow.spec.volume import VolumeFile
from volgrow.workflow.changes import Change, Plan
from volgrow.workflow.checks import confirm_large, plan_all
from volgrow.workflow.following import ChangeOptions, carry_out, carry_out_all
from volgrow.workflow.patience import patiently
from volgrow.workflow.platform import Dialogue, Platform


class FilePlatform(Platform, Protocol):
    async def plan_file(self, file: VolumeFile) -> Plan:
        """Raises `Refused` unless the file can be applied. Changes nothing."""

    async def apply_file(self, file: VolumeFile) -> VolumeView: ...


def _check_for_host(files: Sequence[VolumeFile]) -> None:
    """The host has no namespaces to keep ids apart, and a driver knows a disk by its name."""
    seen: dict[tuple[str, ...], VolumeFile] = {}
    for file in files:
        if file.host:
            raise BadInput(
                f'{file.source}: type "host" is a dynamic host volume, which a plugin on a Nomad client makes and '
                'no CSI driver here can; add --nomad, or write type = "csi"'
            )
        spec = file.volume
        disk = ("external_id", spec.external_id) if spec.external_id else ("name", spec.name or spec.id)
        for key in (("id", spec.id), (*disk, spec.plugin_id)):
            if (other := seen.setdefault(key, file)) is not file:
                raise BadInput(f"{other.source} and {file.source} both have the {key[0]} {key[1]!r}; change one")


async def apply(
    files: Sequence[VolumeFile], target: Target, scope: Scope, options: ChangeOptions, dialogue: Dialogue
) -> list[Change]:
    check_usage("apply", target, scope, options)
    if target.kind == "host":
        _check_for_host(files)
    async with entry_for(target).open(target, scope, options.platform) as opened:
        platform = cast(FilePlatform, opened)

        async def plan_one(file: VolumeFile) -> Plan:
            return await patiently(file.source, partial(platform.plan_file, file), options.timeout_seconds, dialogue)

        plans = await plan_all(files, plan_one)
        for note in (note for plan in plans for note in plan.notes):
            dialogue.note(note)
        if not options.dry_run:
            confirm_large(plans, dialogue)
        return await carry_out_all(
            [
                (plan, partial(carry_out, platform, plan, partial(platform.apply_file, file), options, dialogue))
                for file, plan in zip(files, plans, strict=True)
            ]
        )
