"""Refusals made before anything changes, worded from the same table as findings."""

from volgrow.core.errors import Refused
from volgrow.core.view import VolumeView
from volgrow.diagnosis.causes import BY_ID
from volgrow.diagnosis.situation import situation_of
from volgrow.diagnosis.wording import Wording


def refusal(cause: str, view: VolumeView, detail: str) -> Refused:
    """`detail` gives the particulars as a clause, such as "it is 2GiB and cannot shrink to 1GiB"."""
    remedy = Wording(situation_of(view)).fill(BY_ID[cause].remedy_for(view.kind))
    return Refused(f"{view.target}: {detail.rstrip('.')} ({cause})\n{remedy}", cause=cause)
