"""PVCs' views, completed or made up from pasted text, so that the same rules judge them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from volgrow.core.view import Usage, User, VolumeView
from volgrow.diagnosis.diagnose import admitting_unmeasured
from volgrow.diagnosis.report import Unseen
from volgrow.diagnosis.situation import Stage
from volgrow.platforms.kubernetes.causes.commands import PvcCommands
from volgrow.platforms.kubernetes.causes.facts import ClusterFacts, PvcView, UnnamedView
from volgrow.platforms.kubernetes.causes.rulebook import RULEBOOK
from volgrow.platforms.kubernetes.causes.situation import PvcSituation
from volgrow.platforms.kubernetes.pasted.kubectl import DfRow
from volgrow.platforms.kubernetes.pasted.kubectl_events import PvcMessage
from volgrow.platforms.kubernetes.pasted.resize_errors import Summary, summarise
from volgrow.platforms.kubernetes.pasted.scan import Paste


@dataclass(frozen=True, slots=True)
class NamedPvc:
    """A PVC, as far as the text identifies it."""

    namespace: str | None = None
    claim: str | None = None
    volume: str | None = None


def by_subject(
    messages: Sequence[PvcMessage], known: Sequence[NamedPvc], claims_by_pod: Mapping[str, list[str]]
) -> dict[NamedPvc, list[PvcMessage]]:
    """`known` are the PVCs that the text shows as objects. A message that names none goes with the one before it."""
    by_name = {(each.namespace, each.claim): each for each in known}
    by_claim = {each.claim: each for each in known}
    by_volume = {each.volume: each for each in known if each.volume}
    for message in messages:
        if message.claim and (message.namespace, message.claim) not in by_name:
            namesake = by_claim.get(message.claim)
            is_same = namesake is not None and None in (namesake.namespace, message.namespace)
            subject = namesake if namesake and is_same else NamedPvc(message.namespace, message.claim)
            by_name[message.namespace, message.claim] = by_claim[message.claim] = subject
        if message.claim and message.volume:
            by_volume.setdefault(message.volume, by_name[message.namespace, message.claim])
    unplaced = list(set(by_name.values()) - set(by_volume.values()))

    def subject_of(message: PvcMessage) -> NamedPvc | None:
        if message.claim:
            return by_name[message.namespace, message.claim]
        if volume := message.volume:
            if volume not in by_volume:  # the only PVC whose PV is not known must be this one's
                by_volume[volume] = unplaced.pop() if len(unplaced) == 1 else NamedPvc(message.namespace, None, volume)
            return by_volume[volume]
        claims = claims_by_pod.get(message.pod or "", [])
        return by_claim.get(claims[0]) if len(claims) == 1 else None

    subjects = [subject_of(message) for message in messages]
    last: NamedPvc = next(filter(None, subjects), known[0] if len(known) == 1 else NamedPvc())
    groups: dict[NamedPvc, list[PvcMessage]] = defaultdict(list)
    for message, named in zip(messages, subjects, strict=True):
        last = named or last
        groups[last].append(message)
    return dict(groups)


def told_by(paste: Paste, shown: Sequence[PvcView], now: datetime) -> list[PvcView]:
    """`shown` are the views of the PVCs that the input has as objects, whole or in part."""
    views = {NamedPvc(view.namespace, view.name, view.cluster.volume_name): view for view in shown}
    pods = {each.name: each.claim_names for each in paste.descriptions if each.kind == "Pod"}
    groups = by_subject(paste.messages, list(views), pods)
    for subject in dict.fromkeys([*views, *groups]):
        view, messages = views.get(subject), groups.get(subject, [])
        summary = summarise(messages, now, view.driver if view else None)
        if view is None and summary.is_empty:
            continue
        view = _with_summary(view or _blank(subject, now), summary)
        views[subject] = _with_users(view, paste, [each.pod for each in messages if each.pod])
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


def _with_summary(view: PvcView, summary: Summary) -> PvcView:
    cluster, stage = view.cluster, summary.stage
    if not cluster.is_partial:  # its status tells the stage, but cannot show a refusal
        stage = stage if stage is Stage.REFUSED and view.is_settled else None
    elif stage in (None, Stage.REQUESTED, Stage.CONTROLLER) and not summary.faults and _disk_is_ahead(view):
        stage = Stage.NODE
    cluster = replace(
        cluster,
        told_stage=stage,
        phase="Pending" if stage is Stage.UNBOUND and not view.capacity_bytes else cluster.phase,
        volume_name=cluster.volume_name or summary.volume,
        modify_problem=cluster.modify_problem or summary.modify_problem,
        no_space_line=summary.no_space_line,
        mount_failures=(*cluster.mount_failures, *summary.mount_failures),
        node_step_was_waived=cluster.node_step_was_waived or summary.needed_no_node_step,
    )
    if cluster.told_stage is Stage.UNBOUND and cluster.phase == "Bound":  # provisioning succeeded in the end
        cluster = replace(cluster, told_stage=None)
    faults = summary.faults if cluster.is_partial or stage or not view.is_settled else ()
    return replace(view, driver=summary.driver, faults=(*view.faults, *faults), cluster=cluster)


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


def with_doubts(view: PvcView, name: str | None, namespace: str | None) -> VolumeView:
    """The command line may supply the name and the namespace that a text leaves out."""
    if name and not view.name:
        view = view.renamed(name)
    if not view.cluster.is_partial:
        return admitting_unmeasured(view)
    view = replace(view, namespace=view.namespace or namespace)
    situation = PvcSituation(view)
    unknown = {
        "which PVC this is": not view.name,
        "the size that is requested" if view.capacity_bytes else "its sizes": True,
        "its present state": True,
        "its pods": view.users is None,
        "whether its filesystem has grown": situation.stage is Stage.DONE and view.usage is None and not view.is_block,
    }
    *things, last = (thing for thing, is_unknown in unknown.items() if is_unknown)
    phrase = Unseen.until(f"{', '.join(things)} and {last}. To see", PvcCommands(situation).find)
    return replace(view, unseen=(*view.unseen, phrase))
