"""What every Kubernetes target shares."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from volgrow.core.targets import Scope, Target
from volgrow.core.view import VolumeView
from volgrow.diagnosis.report import Report
from volgrow.platforms.entry import Entry, Pace
from volgrow.workflow.platform import Dialogue, Platform

if TYPE_CHECKING:  # these load asyncio, which reading a dump does without
    from volgrow.workflow.fleet import Subject
    from volgrow.workflow.moves import MigrateOptions, Move, RebindOptions


class KubernetesEntry(Entry):
    has_namespaces = uses_kubeconfig = has_repairs = True
    pace = Pace(timedelta(minutes=1), 30)  # a cluster finishes a resize whether we wait or not
    how_to_limit = "give a Bound filesystem claim the annotation volgrow.io/limit"

    async def subjects(self, platform: Platform, views: Sequence[VolumeView]) -> list[Subject]:
        from volgrow.platforms.kubernetes.autoscaling.subjects import read_subjects
        from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform

        assert isinstance(platform, PvcPlatform)
        return await read_subjects(platform.client, views)

    async def move(
        self, target: Target, scope: Scope, options: RebindOptions | MigrateOptions, dialogue: Dialogue
    ) -> list[Move]:
        from volgrow.platforms.kubernetes.procedures.moving import move

        return await move(target, scope, options, dialogue)

    async def repair(self, reports: Sequence[Report], scope: Scope, dialogue: Dialogue) -> int:
        from volgrow.platforms.kubernetes.pvc.repairs import repair_all

        return await repair_all(reports, scope, dialogue)
