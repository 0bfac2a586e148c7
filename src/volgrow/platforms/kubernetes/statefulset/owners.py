"""What to do about whoever else writes a StatefulSet."""

from volgrow.core.errors import Refused
from volgrow.core.sizes import format_request
from volgrow.platforms.kubernetes.objects.owners import operator_of, source_of
from volgrow.platforms.kubernetes.statefulset.definition import Definition


def refuse_if_operated(definition: Definition) -> None:
    if operator := operator_of(definition.metadata):
        raise Refused(
            f"{definition.target} {operator.description}\n"
            "Its claim template is the operator's, so only --claims-only can change its volumes."
        )


def advice_before(definition: Definition) -> str | None:
    source = source_of(definition.metadata)
    if source is None or source.pause is None:
        return None
    return (
        f"{definition.target}: {source.name} may put the old size back while the set is absent, so {source.pause} first"
    )


def advice_after(definition: Definition, template: str, size_bytes: int) -> str | None:
    if (source := source_of(definition.metadata)) is None:
        return None
    value = f"the chart's value for the size of {template}, which is often persistence.size,"
    what = value if source.is_chart else f"spec.resources.requests.storage of the claim template {template}"
    change = f"set {what} to {format_request(size_bytes)}"
    return f"{definition.target}: in {source.name}, {change}; with the old size, its next update fails"
