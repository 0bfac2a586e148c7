"""Refusals made before anything changes, worded from the same table as findings."""

from volgrow.core.errors import Refused
from volgrow.core.view import VolumeView
from volgrow.diagnosis.rulebook import rulebook_of, wording_of


def refusal(cause: str, view: VolumeView, detail: str) -> Refused:
    """`detail` gives the particulars as a clause, such as "it is 2GiB and cannot shrink to 1GiB"."""
    remedy = wording_of(view).fill(rulebook_of(view).by_id[cause].remedy)
    return Refused(f"{view.target}: {detail.rstrip('.')} ({cause})\n{remedy}", cause=cause)
