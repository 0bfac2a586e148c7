"""PVCs whose status says that nothing is under way."""

import re

from volgrow.core.sizes import format_exact
from volgrow.core.view import Layer
from volgrow.diagnosis.cause import Cause, Evidence, Likely, Rule, describe_fault, errors
from volgrow.diagnosis.causes.finished import not_grown, rounded_up
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Stage
from volgrow.platforms.kubernetes.situation import PvcSituation

_DEPLOYER = re.compile(
    r"(?i)upgrade failed|cannot patch|failed to apply|\bsync|dry-run failed|reconcil|\bhelm|argo|terraform"
)


def _edited_by_hand(situation: PvcSituation) -> Evidence:
    editor, short = situation.cluster.volume_edited_by, not_grown(situation)
    return (*short, f"the PersistentVolume's size was last set by {editor}") if editor and short else ()


def _restored_not_grown(situation: PvcSituation) -> Evidence:
    is_restored = situation.cluster.has_data_source and situation.view.allocated_bytes is None
    short = not_grown(situation)
    return (*short, "the claim was made from a snapshot or another claim") if is_restored and short else ()


def _spurious_node_error(situation: PvcSituation) -> Evidence:
    if situation.stage is not Stage.DONE or not_grown(situation):
        return ()
    return tuple(describe_fault(situation, fault) for fault in situation.view.faults if fault.layer is Layer.NODE)


def _manifest_conflict(situation: PvcSituation) -> Evidence:
    if situation.stage is Stage.REFUSED:
        is_shrink = situation.match is not None and situation.match.cause in ("shrink-refused", "recovery-unavailable")
        return Likely(errors(situation)) if is_shrink and _DEPLOYER.search(situation.faults[0].message) else ()
    applied, requested = situation.cluster.manifest_bytes, situation.view.requested_bytes
    if applied is None or requested is None or applied >= requested or situation.request_is_in_doubt:
        return ()
    return (
        f"the manifest last applied says {format_exact(applied)}, and the claim requests {format_exact(requested)}",
    )


def _rounded(situation: PvcSituation) -> Evidence:
    """A finished PVC's capacity may stay below its PV's."""
    return rounded_up(situation, max(situation.view.volume_bytes or 0, situation.view.capacity_bytes or 0))


RULES: dict[str, Rule] = {"size-rounded": _rounded}
CAUSES = (
    Cause(
        id="pv-edited-by-hand",
        stages=(Stage.DONE,),
        summary="The PersistentVolume's size was edited, so Kubernetes believes in growth that never happened.",
        rule=_edited_by_hand,
        remedy="Ask for more than the recorded size, which makes the driver grow the disk:\n  {a_little_more}",
    ),
    Cause(
        id="restored-not-grown",
        stages=(Stage.DONE,),
        summary="The volume was restored from a smaller source, and the driver left the filesystem at that size.",
        rule=_restored_not_grown,
        remedy="Ask for a little more, which runs the node step, and upgrade {driver}:\n  {a_little_more}",
    ),
    Cause(
        id="spurious-node-error",
        before="size-rounded",
        summary="The resize is done, and a kubelet then failed at a step that was not needed.",
        state=State.READY,
        rule=_spurious_node_error,
        remedy="It is harmless if df in the pod shows the new size. {clear_node_error}",
    ),
    Cause(
        id="manifest-conflict",
        stages=(Stage.REFUSED,),
        as_remark=State.READY,
        before="size-rounded",
        summary="The claim's manifest holds an older size, so applying it again will be refused.",
        rule=_manifest_conflict,
        remedy="{set_in_manifest}",
    ),
)
