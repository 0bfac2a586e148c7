"""Who else writes an object, and so would undo a new size or fail over it."""

from dataclasses import dataclass

from volgrow.diagnosis.operator_facts import Operator, Owner, known_operator
from volgrow.kube.objects import FullMetadata
from volgrow.platforms.kubernetes.objects.full import LAST_APPLIED

_BUILT_IN_OWNERS = ("StatefulSet", "Pod")


@dataclass(frozen=True, slots=True)
class ManifestSource:
    """Where an object's manifest comes from."""

    name: str
    is_chart: bool  # so the size is among its values
    pause: str | None = None  # how to stop it, if it acts by itself
    reference: tuple[str, str, str] | None = None  # its kind, its namespace if that is known, and its name


def argo_source(application: str, *, is_chart: bool) -> ManifestSource:
    namespace, _, name = application.rpartition("_")  # one outside Argo CD's own namespace is NAMESPACE_NAME
    title = f"Argo CD's application {application}"
    return ManifestSource(title, is_chart, "turn off its auto-sync", ("Application", namespace, name))


def source_of(metadata: FullMetadata) -> ManifestSource | None:
    labels, annotations = metadata.labels, metadata.annotations
    is_chart = labels.get("app.kubernetes.io/managed-by") == "Helm"
    for kind, prefix in (("HelmRelease", "helm"), ("Kustomization", "kustomize")):
        if name := labels.get(f"{prefix}.toolkit.fluxcd.io/name"):
            reference = kind, labels.get(f"{prefix}.toolkit.fluxcd.io/namespace", metadata.namespace), name
            return ManifestSource(f"Flux's {kind} {name}", kind == "HelmRelease", "suspend it", reference)
    tracked_by = annotations.get("argocd.argoproj.io/tracking-id", "").partition(":")[0]
    if name := tracked_by or labels.get("argocd.argoproj.io/instance"):
        return argo_source(name, is_chart=is_chart)
    if name := annotations.get("meta.helm.sh/release-name"):
        return ManifestSource(f"the Helm release {name}", is_chart=True)
    if is_chart:
        return ManifestSource("a Helm chart", is_chart=True)
    return ManifestSource("the manifest that was applied", is_chart=False) if LAST_APPLIED in annotations else None


def source_name(metadata: FullMetadata) -> str | None:
    source = source_of(metadata) if metadata.labels or metadata.annotations else None
    return source.name if source else None


def operator_of(metadata: FullMetadata, *sets: FullMetadata) -> Operator | None:
    """Of a StatefulSet, or of a PVC with its set. Some leave out the owner reference, so that a PVC outlives them."""
    references, labels = metadata.owner_references, metadata.labels
    for each in sets:
        references, labels = references + each.owner_references, each.labels | labels
    if not (references or labels):
        return None
    custom = [each for each in references if each.kind not in _BUILT_IN_OWNERS]
    owners = [Owner(each.api_version.partition("/")[0], each.kind, each.name) for each in custom]
    instance = labels.get("app.kubernetes.io/instance")
    if known := known_operator(owners, labels, instance):
        return known
    if controller := next((each for each in custom if each.controller), None):
        return Operator(f"the operator of {controller.kind} {controller.name}")
    manager = labels.get("app.kubernetes.io/managed-by", "")
    return Operator(f"{manager} ({instance})" if instance else manager) if "operator" in manager else None
