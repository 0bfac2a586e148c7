"""The way into Nomad's volumes."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import TYPE_CHECKING

from volgrow.core.errors import NotFound, Refused
from volgrow.core.sizes import SizeRequest, format_exact
from volgrow.core.targets import Scope, Target
from volgrow.core.view import VolumeView
from volgrow.platforms.entry import Entry
from volgrow.workflow.changes import Change
from volgrow.workflow.platform import Dialogue, Platform, PlatformOptions

if TYPE_CHECKING:  # these load asyncio, which reading pasted text does without
    from volgrow.paste.intake import Paste
    from volgrow.paste.readings import TextReading
    from volgrow.paste.speakers import Speakers
    from volgrow.workflow.fleet import AutoscaleOptions, Fleet, ServiceOptions, Subject
    from volgrow.workflow.growing import ResizeOptions


class NomadEntry(Entry):
    how_to_limit = "give a CSI volume a capacity_max, and name its file with --spec or pass --no-secrets"

    def open(self, target: Target, scope: Scope, options: PlatformOptions) -> AbstractAsyncContextManager[Platform]:
        from volgrow.platforms.nomad.platform import open_platform

        return open_platform(scope, options)

    async def resize(
        self, target: Target, size: SizeRequest, scope: Scope, options: ResizeOptions, dialogue: Dialogue
    ) -> list[Change]:
        from volgrow.platforms.nomad.facts import as_nomad
        from volgrow.platforms.nomad.per_alloc import grow_members
        from volgrow.platforms.nomad.platform import open_platform
        from volgrow.workflow.growing import resize_views, views_to_grow

        async with open_platform(scope, options.platform) as platform:
            views = await views_to_grow(platform, target)
            platform.warn = dialogue.note
            if options.platform.per_alloc:
                return await grow_members(platform, platform.csi, views, size, options, dialogue)
            if target.name:
                first = as_nomad(views[0])
                if target.name not in (first.label, first.host_id):
                    raise _only_members(target, views, size, options.platform)
                if len(views) > 1:
                    choices = ", ".join(view.target for view in views)
                    raise Refused(f"{target}: several nodes have a host volume of that name; choose one of {choices}")
                platform.files.check_describes(first.namespace or "", first.label, is_host=bool(first.host_id))
            growing = resize_views(platform, views, size, options, dialogue)
            return await (growing if target.name else platform.csi.with_one_listing(growing))

    async def subjects(self, platform: Platform, views: Sequence[VolumeView]) -> list[Subject]:
        from volgrow.platforms.nomad.facts import as_nomad

        subjects = await super().subjects(platform, [view for view in views if not as_nomad(view).host_id])
        facts = [as_nomad(subject.view) for subject in subjects]
        return [
            replace(subject, record=view.growth, invalid=view.variable_damage)
            for subject, view in zip(subjects, facts, strict=True)
        ]

    def read_paste(
        self, paste: Paste, speakers: Speakers, name: str | None, namespace: str | None
    ) -> list[TextReading]:
        from volgrow.platforms.nomad.nomad_text import read_nomad_text

        return read_nomad_text(paste.text, speakers, name, namespace)

    def open_fleet(
        self,
        target: Target,
        scope: Scope,
        options: AutoscaleOptions,
        dialogue: Dialogue,
        service: ServiceOptions | None,
    ) -> AbstractAsyncContextManager[Fleet]:
        from volgrow.platforms.nomad.fleet import open_fleet

        return open_fleet(target.name, scope, options, dialogue)


def _only_members(target: Target, views: Sequence[VolumeView], size: SizeRequest, options: PlatformOptions) -> NotFound:
    size_bytes = size.resolve(min(view.capacity_bytes or 0 for view in views))
    words = ["volgrow", "resize", str(target), format_exact(size_bytes), "--per-alloc", "-n", views[0].namespace or ""]
    words += [word for path in options.spec_paths for word in ("--spec", path)]
    words += ["--no-secrets"] * options.no_secrets + ["--literal-secrets"] * options.literal_secrets
    members = views[0].name if len(views) == 1 else f"{views[0].name} to {views[-1].name}"
    return NotFound(f"Nomad has no volume {target.name}, only {members}. To grow them all:\n  {shlex.join(words)}")


ENTRY = NomadEntry()
