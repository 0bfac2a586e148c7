"""Requests that the platform does not take. Nothing is recorded for them, so they come from `resize`'s checks."""

from volgrow.diagnosis.cause import Cause, Recognised

CAUSES = (
    Cause(
        id="shrink-refused",
        summary="A volume never shrinks, and on Kubernetes a request cannot return to the capacity either.",
        rule=Recognised("shrink-refused"),
        remedy="Ask for more than {capacity}. To use less space, copy the data to a new, smaller volume.",
    ),
)
