"""Released PVs: where each came from, the way back, and whether `delete` would take it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from volgrow.core.durations import format_age
from volgrow.core.errors import CannotLook
from volgrow.core.sizes import format_size
from volgrow.diagnosis.report import Finding, Report, State
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.platforms.kubernetes.causes.facts import ClusterFacts, PvcView
from volgrow.platforms.kubernetes.causes.rulebook import RULEBOOK
from volgrow.platforms.kubernetes.causes.situation import PvcSituation
from volgrow.platforms.kubernetes.objects.full import (
    MIGRATED_TO,
    RETAIN,
    SWAP,
    DetailedPv,
    DetailedPvc,
    parse_time,
)
from volgrow.platforms.kubernetes.procedures.delete_pv import was_left_by_procedure, why_kept
from volgrow.platforms.kubernetes.procedures.retained_pvs import is_in_swap
from volgrow.platforms.kubernetes.procedures.shared_storage import sharers
from volgrow.platforms.kubernetes.pvc.reader import PvcReader
from volgrow.platforms.kubernetes.pvc.records import volgrow_command
from volgrow.workflow.waste import Waste, WasteKind


@dataclass(frozen=True, slots=True, kw_only=True)
class ReleasedPvView(PvcView):
    kind = "pv"

    @property
    def target_namespace(self) -> None:
        return None

    @property
    def drawing(self) -> tuple[str, ...]:
        return (f"{format_size(self.volume_bytes or 0)}, {self.cluster.phase}",)


def released_view(pv: DetailedPv, client: ApiClient) -> ReleasedPvView:
    spec = pv.spec
    return ReleasedPvView(
        rulebook=RULEBOOK,
        name=pv.name,
        namespace=spec.claim_ref.namespace if spec.claim_ref else None,
        now=client.now(),
        driver=spec.csi.driver if spec.csi else MIGRATED_TO.get(spec.volume_type or ""),
        requested_bytes=None,
        volume_bytes=pv.volume_bytes,
        capacity_bytes=None,
        cluster=ClusterFacts(phase=pv.status.phase, class_name=pv.class_name or None, volume_type=spec.volume_type),
    )


def _row(pv: DetailedPv, pvc: DetailedPvc | None, reader: PvcReader, client: ApiClient, *, is_moving: bool) -> Waste:
    assert pv.spec.claim_ref
    namespace, claim, flags = pv.spec.claim_ref.namespace, pv.spec.claim_ref.name, reader.index.command_flags
    view, left_at = released_view(pv, client), parse_time(pv.status.last_phase_transition_time)
    age = PvcSituation(view).age(left_at)
    when, is_ours = "" if age is None else f" {format_age(age)} ago", was_left_by_procedure(pv)
    home = reader.index.volumes.get(pvc.spec.volume_name) if pvc else None
    obstacle = why_kept(pv, pvc, home, is_moving=is_moving)
    notes = [f"volgrow will not delete it: {obstacle}"] if obstacle and (is_ours or is_moving) else []
    if pvc and not obstacle and not pvc.was_bound_by_volgrow:
        notes.append(f"something else has created pvc/{claim} since, so it may not have this data")
    if pv.policy != RETAIN:
        notes.append(f"its reclaim policy is {pv.policy}, and its provisioner has yet to remove it")
    can_return = pv.policy == RETAIN and not is_moving and not pv.metadata.deletion_timestamp
    return Waste(
        target=view.target,
        namespace=namespace,
        kind=WasteKind.LEFT_OVER,
        capacity_bytes=pv.volume_bytes,
        reclaimable_bytes=None if PvcSituation(view).limits_nothing else pv.volume_bytes,
        basis=f"a migration or a rebind moved pvc/{claim} off it{when}"
        if is_ours
        else f"Released{when} by pvc/{claim}, and not left by volgrow",
        command=None if obstacle else shlex.join(["volgrow", "delete", view.target, *flags]),
        back_command=volgrow_command(["rebind", f"pvc/{claim}", "--volume", pv.name], namespace, flags)
        if can_return
        else None,
        claims=(claim,),
        age_seconds=None if age is None else round(age.total_seconds()),
        notes=tuple(notes),
    )


def left_over(reader: PvcReader, client: ApiClient) -> list[Waste]:
    """Their commands have yet to pass `unless_shared`."""
    released = [(pv, pv.spec.claim_ref) for pv in reader.released() if pv.spec.claim_ref]
    names = {reference.name for _, reference in released}
    pvcs = {pvc.key: pvc for pvc in reader.pvcs if pvc.metadata.name in names}
    moving = [pv for pv in reader.index.volumes.values() if SWAP in pv.metadata.labels] if released else []
    return [
        _row(
            pv,
            pvcs.get(f"{claim.namespace}/{claim.name}"),
            reader,
            client,
            is_moving=any(is_in_swap(each, claim.namespace, claim.name) for each in moving),
        )
        for pv, claim in released
    ]


async def unless_shared(client: ApiClient, rows: Sequence[Waste]) -> list[Waste]:
    """Takes the `delete` command from each PV whose storage another has too. That costs a second list of PVs."""
    names = {
        row.target: row.target.partition("/")[2] for row in rows if row.kind is WasteKind.LEFT_OVER and row.command
    }
    try:
        shared = await sharers(client, set(names.values())) if names else {}
    except (ApiError, CannotLook) as error:
        shared = dict.fromkeys(names.values(), str(error))

    def judged(row: Waste) -> Waste:
        if row.target not in names or not (reason := shared.get(names[row.target], "it has gone")):
            return row
        notes = (*row.notes, f"volgrow will not delete it: {reason}")
        return replace(row, command=None, reclaimable_bytes=None, notes=notes)

    return list(map(judged, rows))


def report_of(view: ReleasedPvView, row: Waste) -> Report:
    """For `explain`."""
    remedy = []
    if row.back_command:
        remedy += ["To put the claim on it again, without what was written since it left:", f"  {row.back_command}"]
    if row.command:
        remedy += ["To free it, which destroys the data on it:", f"  {row.command}"]
    else:
        remedy += ["See what it holds before you remove it: it may be the only copy."]
    summary = "No claim has this PV, and it still holds its data and its space."
    finding = Finding(row.kind, summary, (row.basis, *row.notes), clears_itself=False, remedy="\n".join(remedy))
    return Report(view, State.READY, row.kind, (finding,))
