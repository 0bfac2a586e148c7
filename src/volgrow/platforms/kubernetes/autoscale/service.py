"""What `explain` can learn of a running autoscaler: its flags, which it writes on its Lease, and its warnings."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

import msgspec

from volgrow.core.errors import BadInput
from volgrow.core.growth.policy import Amount, PolicySettings
from volgrow.core.text import one_line
from volgrow.core.view import Fault, Layer
from volgrow.kube.cache import Lister, name_selector
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import FullMetadata
from volgrow.platforms.kubernetes.autoscale.policy import PREFIX, AnnotatedObject, own_settings
from volgrow.platforms.kubernetes.objects.full import EVENTS, LEASES, PVCS, Event, Lease, parse_time
from volgrow.platforms.kubernetes.view.pod_health import LEASE_LAPSE
from volgrow.workflow.fleet import AutoscaleOptions

LEASE_NAME = "volgrow-autoscale"
_SCOPE = "autoscale.volgrow.io/"


class _AnnotatedLease(Lease, frozen=True):
    metadata: FullMetadata = msgspec.field(default_factory=FullMetadata)


def _amount(amount: Amount | None) -> str:
    return (
        ""
        if amount is None
        else str(amount.fixed)
        if amount.fixed
        else f"{amount.percent:f}".rstrip("0").rstrip(".") + "%"
    )


def lease_annotations(
    namespace: str | None, name: str | None, selector: str | None, options: AutoscaleOptions
) -> dict[str, str]:
    """Each flag as the annotation of its name. An empty one overwrites what an earlier run had."""
    flags = options.settings
    settings = {
        "limit": str(flags.ceiling_bytes or ""),
        "threshold": _amount(flags.threshold),
        "inodes-threshold": _amount(flags.inodes_threshold),
        "min-step": _amount(flags.min_step),
        "max-step": _amount(flags.max_step),
        "budget": ",".join(sorted(f"{each.count}/{each.window.total_seconds():.0f}s" for each in flags.budgets)),
    }
    scope = {"namespace": namespace, "pvc": name, "selector": selector, "every-class": "true" * options.every_class}
    return {PREFIX + key: text for key, text in settings.items()} | {_SCOPE + key: scope[key] or "" for key in scope}


@dataclass(frozen=True, slots=True)
class RunningAutoscaler:
    title: str | None = None
    flags: PolicySettings = field(default_factory=PolicySettings)
    every_class: bool = False
    claims: frozenset[str] | None = None  # None if it covers all in the namespace


async def find_autoscalers(lister: Lister, namespace: str) -> list[RunningAutoscaler]:
    """Those that hold a Lease and cover that namespace, as far as Leases may be read."""
    leases, found = list[_AnnotatedLease](), []
    with suppress(ApiError):
        await lister.visit(LEASES.read_as(_AnnotatedLease), None, leases.append, name_selector(LEASE_NAME))
    for lease in leases:
        renewed, annotations = parse_time(lease.spec.renew_time), lease.metadata.annotations
        is_held = lease.spec.holder_identity and renewed and lister.client.now() - renewed < LEASE_LAPSE
        if is_held and annotations.get(_SCOPE + "namespace") in ("", namespace):
            with suppress(BadInput, ApiError):  # whoever may write a Lease may have written this one
                found.append(await _read_flags(lister, lease, namespace))
    return found


async def _read_flags(lister: Lister, lease: _AnnotatedLease, namespace: str) -> RunningAutoscaler:
    annotations = lease.metadata.annotations
    name, selector = annotations.get(_SCOPE + "pvc"), annotations.get(_SCOPE + "selector")
    flags = own_settings(AnnotatedObject(f"lease/{LEASE_NAME}", annotations, is_shared=True))
    claims = frozenset([name]) if name else None
    if selector:
        listing = await lister.client.list(PVCS, namespace, labels=selector)
        claims = frozenset(each.metadata.name for each in listing.items)
    return RunningAutoscaler(
        one_line(f"{lease.spec.holder_identity} in namespace {lease.metadata.namespace}"),
        flags if name else replace(flags, limit_bytes=None, ceiling_bytes=flags.limit_bytes),
        bool(annotations.get(_SCOPE + "every-class")),
        claims,
    )


async def read_warnings(lister: Lister, namespace: str) -> dict[str, Fault]:
    """The autoscaler's latest about each PVC, by UID."""
    events, latest = list[Event](), dict[str, tuple[datetime, str]]()
    with suppress(ApiError):
        await lister.visit(EVENTS, namespace, events.append, "involvedObject.kind=PersistentVolumeClaim,type=Warning")
    for event in events:
        if event.reason.startswith("Autoscale") and (at := event.last_at):
            warning = at, f"{event.reason}: {event.text}"
            latest[event.subject.uid] = max(warning, latest.get(event.subject.uid, warning))
    return {uid: Fault(Layer.CONTROLLER, text, at) for uid, (at, text) in latest.items()}
