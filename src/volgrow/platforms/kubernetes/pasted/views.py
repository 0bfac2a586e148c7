"""PVCs' views, completed or made up from pasted text, so that the same rules judge them."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from volgrow.core.view import Usage, User
from volgrow.diagnosis.situation import Stage
from volgrow.platforms.kubernetes.facts import ClusterFacts, PvcView, UnnamedView
from volgrow.platforms.kubernetes.pasted.account import Account, account_of
from volgrow.platforms.kubernetes.pasted.grouping import NamedPvc, by_subject
from volgrow.platforms.kubernetes.pasted.scanning import Paste
from volgrow.platforms.kubernetes.pasted.tables import DfRow
from volgrow.platforms.kubernetes.rulebook import RULEBOOK


def told_by(paste: Paste, shown: Sequence[PvcView], now: datetime) -> list[PvcView]:
    """`shown` are the views of the PVCs that the input has as objects, whole or in part."""
    views = {NamedPvc(view.namespace, view.name, view.cluster.volume_name): view for view in shown}
    pods = {each.name: each.claim_names for each in paste.descriptions if each.kind == "Pod"}
    groups = by_subject(paste.notices, list(views), pods)
    for subject in dict.fromkeys([*views, *groups]):
        view, notices = views.get(subject), groups.get(subject, [])
        account = account_of(notices, now, view.driver if view else None)
        if view is None and account.is_empty:
            continue
        view = _with_account(view or _blank(subject, now), account)
        views[subject] = _with_users(view, paste, [each.pod for each in notices if each.pod])
    told = list(views.values()) or [_blank(NamedPvc(), now)]
    if paste.df_rows:
        told = [_measured(view, paste.df_rows, is_alone=len(told) == 1) for view in told]
    if paste.resizer_trouble:
        told = [_with_resizer_down(view, paste.resizer_trouble, is_alone=len(told) == 1) for view in told]
    told = [view for view in told if views or view.usage or view.cluster.told_stage]
    # A table may list many other PVCs beside the one that the text is about.
    return sorted(told, key=lambda view: (not view.faults, view.cluster.told_stage is None))


def _blank(subject: NamedPvc, now: datetime) -> PvcView:
    return (PvcView if subject.claim else UnnamedView)(
        rulebook=RULEBOOK,
        name=subject.claim or "",
        namespace=subject.namespace,
        now=now,
        requested_bytes=None,
        volume_bytes=None,
        capacity_bytes=None,
        cluster=ClusterFacts(from_dump=True, is_partial=True, volume_name=subject.volume),
    )


def _with_account(view: PvcView, account: Account) -> PvcView:
    cluster, stage = view.cluster, account.stage
    if not cluster.is_partial:  # its status tells the stage, but cannot show a refusal
        stage = stage if stage is Stage.REFUSED and view.is_settled else None
    elif stage in (None, Stage.REQUESTED, Stage.CONTROLLER) and not account.faults and _disk_is_ahead(view):
        stage = Stage.NODE
    cluster = replace(
        cluster,
        told_stage=stage,
        phase="Pending" if stage is Stage.UNBOUND and not view.capacity_bytes else cluster.phase,
        volume_name=cluster.volume_name or account.volume,
        modify_problem=cluster.modify_problem or account.modify_problem,
        no_space_line=account.no_space_line,
        mount_failures=(*cluster.mount_failures, *account.mount_failures),
        node_step_was_waived=cluster.node_step_was_waived or account.needed_no_node_step,
    )
    if cluster.told_stage is Stage.UNBOUND and cluster.phase == "Bound":  # provisioning succeeded in the end
        cluster = replace(cluster, told_stage=None)
    faults = account.faults if cluster.is_partial or stage or not view.is_settled else ()
    return replace(view, driver=account.driver, faults=(*view.faults, *faults), cluster=cluster)


def _with_resizer_down(view: PvcView, trouble: list[str], *, is_alone: bool) -> PvcView:
    stage = view.cluster.told_stage or (Stage.REQUESTED if view.cluster.is_partial and is_alone else None)
    return replace(view, cluster=replace(view.cluster, resizer_trouble=tuple(trouble[:3]), told_stage=stage))


def _disk_is_ahead(view: PvcView) -> bool:
    return (view.volume_bytes or 0) > (view.capacity_bytes or view.volume_bytes or 0)


def _with_users(view: PvcView, paste: Paste, pods_with_events: list[str]) -> PvcView:
    """A pod that has an event about the volume uses it. Only a PVC's own description shows that none does."""
    listed = paste.users.get(view.name)
    if not view.cluster.is_partial or (listed is None and not pods_with_events):
        return view
    known = {user.name: user for user in view.users or ()}
    names = dict.fromkeys([*(listed or ()), *pods_with_events, *known])
    return replace(view, users=tuple(known.get(name) or User(name) for name in names))


def _measured(view: PvcView, rows: list[DfRow], *, is_alone: bool) -> PvcView:
    """The last row that names the PV, or else the only mount that is not the system's."""
    volume = view.cluster.volume_name
    named = [row for row in rows if volume and volume in f"{row.device} {row.point}"]
    others = [row for row in rows if not row.is_the_systems]
    candidates = named or (others if is_alone and len({row.point for row in others}) == 1 else [])
    if not candidates:
        return view
    row = candidates[-1]
    return replace(view, usage=Usage(row.filesystem_bytes, row.used_bytes, row.available_bytes, view.now))
