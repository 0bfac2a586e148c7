"""One mount on a logical volume as a fleet. Its whole policy is flags."""

import asyncio
from dataclasses import replace

from volgrow.core.errors import Refused
from volgrow.core.growth.budget import GrowthRecord
from volgrow.core.growth.policy import combine
from volgrow.core.sizes import SizeRequest, format_size
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.refusals import refusal
from volgrow.diagnosis.report import Report
from volgrow.platforms.disks.layers.lvm import LogicalVolume
from volgrow.platforms.disks.looking import look
from volgrow.platforms.disks.mounts import is_point_of, mount_holding
from volgrow.platforms.disks.planning import thin_volume, within_group
from volgrow.platforms.disks.platform import DiskPlatform
from volgrow.platforms.disks.stack import round_down
from volgrow.platforms.disks.view import DiskView
from volgrow.workflow.changes import Change
from volgrow.workflow.fleet import AutoscaleOptions, Subject, Survey, Tone, Work
from volgrow.workflow.growing import plan_resize
from volgrow.workflow.platform import Platform

# These may end while the service runs. Until then each request is refused.
_PASSING = ("layer-too-large", "duplicate-pv", "raid-not-ready")


class DiskFleet:
    def __init__(self, path: str, state_dir: str | None, options: AutoscaleOptions) -> None:
        self._path, self._state_dir, self._options = path, state_dir, options
        self._platform = DiskPlatform(state_dir, options.platform)
        # If it is unmounted later, the path leads to the filesystem under it, which must not grow in its place.
        mount = mount_holding(path)
        if not is_point_of(path, mount):
            raise Refused(f"{path} is not a mount point; mount it, or give {mount.point} if that is what should grow")
        self._point = mount.point
        self._record = GrowthRecord(keeps_sample=False)

    async def lead(self, work: Work) -> None:
        """The machine's lock keeps two autoscalers apart."""
        await self.survey()  # a mount that can never grow ends the service at once
        await work()

    async def survey(self) -> Survey:
        mount = mount_holding(self._path)
        if mount.point != self._point:
            raise Refused(f"{self._point} is no longer mounted")
        view = await asyncio.to_thread(look, mount, self._state_dir, thorough=False)
        volume = _volume_under(view)
        policy = combine(self._options.settings)
        if policy:  # an LV is rounded up to whole extents, on each stripe
            unit_bytes = volume.group.extent_bytes * volume.stripes
            limit_bytes = volume.size_bytes + round_down(policy.limit_bytes - volume.size_bytes, unit_bytes)
            policy = replace(policy, limit_bytes=limit_bytes)
        return Survey([Subject(view.name, view, policy, self._record)], [])

    def platform(self, subject: Subject) -> Platform:
        return self._platform

    async def request(self, subject: Subject, size_bytes: int) -> Change | None:
        view = subject.view
        assert isinstance(view, DiskView) and subject.policy
        stack = within_group(view.stack)
        least = stack.size_bytes + stack.tail_bytes
        if least > subject.policy.limit_bytes:
            raise refusal("limit-reached", view, f"the limit is {format_size(subject.policy.limit_bytes)}")
        # The group's last extents are better than none. With none, the plan gives the reason.
        size = max(size_bytes if stack.reach_bytes < least else min(size_bytes, stack.reach_bytes), least)
        plan = await plan_resize(self._platform, view, SizeRequest(size))
        if self._options.dry_run:
            return Change(diagnose(view), plan.dry_run_action, plan)
        grown = await self._platform.request(view, size)
        self._record = subject.record_after(size)
        return Change(diagnose(grown), plan.action, plan)

    async def attend(self, subject: Subject) -> Report:
        """Nothing is recorded as unfinished: the next request carries on from the sizes that it finds."""
        return diagnose(subject.view)

    def announce(self, subject: Subject, tone: Tone, reason: str, message: str) -> None:
        """Only the log is told, and the autoscaler has done that."""


def _volume_under(view: DiskView) -> LogicalVolume:
    if view.owner:
        raise refusal("managed-elsewhere", view, view.owner.description)
    volumes = [layer for layer in view.stack.walk() if layer.kind.endswith("LV")]
    faults = (layer.fault for layer in (*volumes, view.stack) if layer.fault)
    if fault := next((each for each in faults if each.cause not in _PASSING), None):
        raise refusal(fault.cause, view, fault.detail)
    if thin := thin_volume(view.stack):
        raise refusal("thin-volume", view, f"{thin.name} is thin, in the {thin.pool.use}")
    if not volumes or not isinstance(top := volumes[-1], LogicalVolume):
        raise Refused(
            f"{view.target} is not on a thick LV, and autoscale takes space only from a volume group; "
            f"`volgrow status {view.target}` shows its layers"
        )
    return top
