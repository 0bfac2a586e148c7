"""Why a request would fail: what we can see beforehand, and what the API server says to a dry run."""

from dataclasses import replace

from volgrow.core.errors import Refused, VolgrowError
from volgrow.core.sizes import GIB, format_exact
from volgrow.core.text import one_line
from volgrow.core.view import VolumeView
from volgrow.diagnosis.matcher import Basis, recognise
from volgrow.diagnosis.refusals import refusal
from volgrow.kube.errors import ApiError
from volgrow.platforms.kubernetes.facts import ClusterFacts, as_pvc
from volgrow.platforms.kubernetes.situation import PvcSituation

_REFUSALS = ("class-not-expandable", "claim-not-bound", "shrink-refused", "recovery-unavailable", "quota-exceeded")


def check_facts(view: VolumeView, facts: ClusterFacts, size_bytes: int) -> None:
    """Refuse what the API server would accept although nothing could ever come of it, and what it words badly."""
    if facts.phase != "Bound":
        raise refusal("claim-not-bound", view, f"it is {facts.phase}, and only a bound claim can grow")
    if size_bytes == view.requested_bytes:
        return
    if view.capacity_bytes and size_bytes <= view.capacity_bytes and size_bytes < (view.requested_bytes or 0):
        detail = f"it has {format_exact(view.capacity_bytes)}, and a request must stay above that"
        raise refusal("shrink-refused", view, detail)
    if size_bytes < (view.requested_bytes or 0):
        return  # nothing should stand in the way of correcting a mistake
    _check_driver(view, size_bytes)
    if facts.binding_problem:
        raise refusal("binding-mismatch", view, facts.binding_problem)
    if facts.expand_secret and facts.expand_secret_exists is False:
        raise refusal("expand-secret-missing", view, f"the Secret {'/'.join(facts.expand_secret)} does not exist")
    if facts.class_expand_secret and not facts.expand_secret:
        raise refusal("expand-secret-missing", view, "its class names a secret for expansion, and its volume does not")


def _check_driver(view: VolumeView, size_bytes: int) -> None:
    situation = PvcSituation(view)
    known = situation.driver_facts
    view = replace(view, requested_bytes=size_bytes, request_dropped=True)  # the way out is for the size that is wanted
    if situation.has_no_driver:
        cause = "size-not-enforced" if situation.limits_nothing else "volume-not-expandable"
        raise refusal(cause, view, f"its PV is of type {situation.cluster.volume_type}, which no driver can grow")
    if known and known.expansion == "never":
        raise refusal("volume-not-expandable", view, f"its driver, {known.title}, cannot grow a volume")
    if known and known.max_bytes and size_bytes > known.max_bytes:
        detail = (
            f"no disk of {known.title} is known to be larger than {format_exact(known.max_bytes)}; "
            "if that has changed, make the request with kubectl"
        )
        raise refusal("size-over-limit", replace(view, limit_bytes=known.max_bytes), detail)


def explain_refusal(error: ApiError, view: VolumeView, size_bytes: int) -> VolgrowError:
    match, facts = recognise(error.detail), as_pvc(view).cluster
    if match is None or match.basis is not Basis.SIGNATURE or match.cause not in _REFUSALS:
        return error
    if match.cause == "class-not-expandable":  # the server says the same of a class that is missing
        if not facts.class_name:
            return refusal("class-missing", view, "it has no StorageClass")
        if facts.class_exists is False:
            return refusal("class-missing", view, f"its StorageClass {facts.class_name} does not exist")
        doubt = "" if facts.class_exists else ", or does not exist"
        return refusal("class-not-expandable", view, f"its StorageClass {facts.class_name} forbids expansion{doubt}")
    reason = one_line(error.detail.split(" is forbidden: ")[-1])
    return refusal(match.cause, view, f"Kubernetes refuses {format_exact(size_bytes)}: {reason}")


def check_kept(view: VolumeView, size_bytes: int, stored_bytes: int) -> None:
    """Admission may rewrite a request and still answer 200. Only rounding up is taken as the same request."""
    is_ignored = stored_bytes == view.requested_bytes != size_bytes
    if is_ignored or not size_bytes <= stored_bytes <= max(2 * size_bytes, GIB):
        raise Refused(
            f"{view.target}: {format_exact(size_bytes)} was asked for, but Kubernetes stores "
            f"{format_exact(stored_bytes)}; look for a mutating webhook or policy that sets the request"
        )
