"""Requests that the API server does not take."""

from volgrow.diagnosis.cause import Cause
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Stage

CAUSES = (
    Cause(
        id="claim-not-bound",
        stages=(Stage.UNBOUND,),
        summary="The claim has no volume, so there is nothing to grow.",
        state=State.WAITING,
        clears_itself=None,
        rule=lambda situation: (f"its phase is {situation.cluster.phase}",),
        remedy="{get_bound} Its events say more:\n  {kubectl} describe {claim}",
    ),
    Cause(
        id="class-not-expandable",
        summary="The StorageClass does not allow expansion.",
        remedy="Confirm that the driver can expand volumes, then allow it. That covers existing claims too:\n"
        """  {kubectl} patch storageclass {storage_class} -p '{{"allowVolumeExpansion":true}}'""",
    ),
    Cause(
        id="class-missing",
        summary="The claim names no StorageClass, or one that does not exist.",
        remedy="{supply_class}",
    ),
    Cause(
        id="recovery-unavailable",
        summary="This cluster does not allow a request to be lowered.",
        remedy="Make the requested size possible, or turn on RecoverVolumeExpansionFailure, which is the default from "
        "Kubernetes 1.32. The last resort is to rebind the volume to a new claim.",
    ),
    Cause(
        id="quota-exceeded",
        summary="A ResourceQuota or LimitRange of the namespace forbids that size.",
        remedy="Ask for less, or raise the limit. A claim is charged the larger of its requested and allocated sizes, "
        "so lowering one that failed frees room:\n  {kubectl} describe resourcequota,limitrange -n {namespace}",
    ),
    Cause(
        id="template-immutable",
        summary="A StatefulSet's claim templates cannot be edited.",
        remedy="Grow the claims and recreate the StatefulSet around its running pods:\n  {resize_statefulset}",
    ),
)
