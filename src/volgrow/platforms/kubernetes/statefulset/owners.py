"""Who else writes a StatefulSet, and so would undo a new size or fail over it."""

from volgrow.core.errors import Refused
from volgrow.core.sizes import format_request
from volgrow.platforms.kubernetes.pvc.objects import LAST_APPLIED
from volgrow.platforms.kubernetes.statefulset.definition import Definition

_HELM_VALUE = "set the chart's value for the size of {template}, which is often persistence.size, to {size}"
_MANIFEST_FIELD = "set spec.resources.requests.storage of the claim template {template} to {size}"


def refuse_if_operated(definition: Definition) -> None:
    for owner in definition.metadata.owner_references:
        if owner.controller:
            raise Refused(
                f"{definition.target} is run by the operator of {owner.kind} {owner.name}, which would undo a new "
                "template. Change the size there if that operator can resize; otherwise give --claims-only."
            )


def _source(definition: Definition) -> tuple[str, str, str | None] | None:
    """Where the set comes from, what to change there, and how to pause it if it acts by itself."""
    labels, annotations = definition.metadata.labels, definition.metadata.annotations
    is_chart = labels.get("app.kubernetes.io/managed-by") == "Helm"
    if name := labels.get("helm.toolkit.fluxcd.io/name"):
        return f"Flux's HelmRelease {name}", _HELM_VALUE, "suspend it"
    if name := labels.get("kustomize.toolkit.fluxcd.io/name"):
        return f"Flux's Kustomization {name}", _MANIFEST_FIELD, "suspend it"
    tracked_by = annotations.get("argocd.argoproj.io/tracking-id", "").partition(":")[0]
    if name := tracked_by or labels.get("argocd.argoproj.io/instance"):
        return f"Argo CD's application {name}", _HELM_VALUE if is_chart else _MANIFEST_FIELD, "turn off its auto-sync"
    if name := annotations.get("meta.helm.sh/release-name"):
        return f"the Helm release {name}", _HELM_VALUE, None
    if is_chart:
        return "a Helm chart", _HELM_VALUE, None
    if LAST_APPLIED in annotations:
        return "the manifest that was applied", _MANIFEST_FIELD, None
    return None


def advice_before(definition: Definition) -> str | None:
    name, _, pause = _source(definition) or ("", "", None)
    return pause and f"{definition.target}: {name} may put the old size back while the set is absent, so {pause} first"


def advice_after(definition: Definition, template: str, size_bytes: int) -> str | None:
    if (source := _source(definition)) is None:
        return None
    change = source[1].format(template=template, size=format_request(size_bytes))
    return f"{definition.target}: in {source[0]}, {change}; with the old size, its next update fails"
