"""Trouble that another program reports, and that no driver can mend. Their words are in speakers/ and operators/."""

from volgrow.diagnosis.cause import Cause
from volgrow.diagnosis.report import State

NOT_A_VOLUME = Cause(
    id="not-a-volume",
    summary="The error speaks of space, but no volume is short of it, so growing one would not help.",
    state=State.READY,
    remedy="{speakers_remedy}",
)
APPLICATION_QUOTA = Cause(
    id="application-quota",
    summary="The application has reached a limit of its own, which a larger volume would not lift.",
    state=State.READY,
    is_outage=True,
    remedy="{speakers_remedy}",
)
REMARKS = (NOT_A_VOLUME, APPLICATION_QUOTA)
CAUSES = (
    *REMARKS,
    Cause(
        id="operator-refuses",
        summary="An operator or its webhook refuses this change of storage. No volume has changed.",
        remedy="Follow that operator's guide to resizing. Do not delete its resource or its webhook, and do not grow "
        "the PVCs behind its back: some operators then stop working.",
    ),
    Cause(
        id="client-size-stale",
        summary="A Nomad client's disk has more room now, and Nomad still places jobs by what it saw at its start.",
        remedy="Restart the Nomad agent on that client, which leaves its tasks running. If disk_total_mb or "
        "disk_free_mb is in its configuration, correct that first.",
    ),
)
