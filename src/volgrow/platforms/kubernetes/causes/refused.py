"""Requests that the API server does not take."""

from volgrow.diagnosis.cause import Cause, Evidence, Likely, Recognised, errors
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Stage
from volgrow.platforms.kubernetes.situation import PvcSituation

_CLASS_REFUSAL = Recognised("class-not-expandable")


def _not_bound(situation: PvcSituation) -> Evidence:
    if situation.stage is Stage.UNBOUND:
        return (f"its phase is {situation.cluster.phase}",)
    return Recognised("claim-not-bound")(situation)


def _class_forbids(situation: PvcSituation) -> Evidence:
    """The API server says the same of a class that does not exist."""
    if situation.cluster.class_exists is False:
        return ()
    return _CLASS_REFUSAL(situation) if situation.cluster.class_exists else Likely(_CLASS_REFUSAL(situation))


def _class_missing(situation: PvcSituation) -> Evidence:
    return ("it has no StorageClass", *errors(situation)) if _CLASS_REFUSAL(situation) else ()


CAUSES = (
    Cause(
        id="claim-not-bound",
        stages=(Stage.UNBOUND, Stage.REFUSED),
        summary="The claim has no volume, so there is nothing to grow.",
        state=State.WAITING,
        clears_itself=None,
        rule=_not_bound,
        remedy="{get_bound} Its events say more:\n  {kubectl} describe {claim}",
    ),
    Cause(
        id="class-not-expandable",
        stages=(Stage.REFUSED,),
        summary="The StorageClass does not allow expansion.",
        rule=_class_forbids,
        remedy="Confirm that the driver can expand volumes, then set allowVolumeExpansion: true on the class. "
        "That covers existing claims too:\n"
        """  {kubectl} patch storageclass {storage_class} -p '{{"allowVolumeExpansion":true}}'""",
    ),
    Cause(
        id="class-missing",
        stages=(Stage.REFUSED,),
        summary="The claim names no StorageClass, or one that does not exist.",
        rule=_class_missing,
        remedy="{supply_class}",
    ),
    Cause(
        id="recovery-unavailable",
        stages=(Stage.REFUSED,),
        summary="This cluster does not allow a request to be lowered.",
        rule=Recognised("recovery-unavailable"),
        remedy="{update_manifest} To take back a request that cannot be met, turn on "
        "RecoverVolumeExpansionFailure, the default from Kubernetes 1.32, or recreate the PVC on its own PV, which "
        "restarts its pods:\n  {rebind}",
    ),
    Cause(
        id="quota-exceeded",
        stages=(Stage.REFUSED,),
        summary="A ResourceQuota or LimitRange of the namespace forbids that size.",
        rule=Recognised("quota-exceeded"),
        remedy="Ask for less, or raise the limit. A claim is charged the larger of its requested and allocated sizes, "
        "so lowering one that failed frees room:\n  {kubectl} describe resourcequota,limitrange {in_namespace}",
    ),
    Cause(
        id="template-immutable",
        stages=(Stage.REFUSED,),
        summary="A StatefulSet's claim templates cannot be edited.",
        rule=Recognised("template-immutable"),
        remedy="{match_template}",
    ),
)
