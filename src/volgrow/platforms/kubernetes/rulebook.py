"""Kubernetes' table of causes."""

from volgrow.diagnosis.rulebook import Rulebook
from volgrow.platforms.kubernetes.causes import (
    controller,
    crashes,
    finished,
    idle,
    node,
    procedures,
    refused,
    statefulsets,
)
from volgrow.platforms.kubernetes.causes.remedies import REMEDIES
from volgrow.platforms.kubernetes.causes.wording import PvcWording
from volgrow.platforms.kubernetes.situation import PvcSituation

RULEBOOK = Rulebook(
    PvcSituation,
    PvcWording,
    causes=(
        *procedures.CAUSES,
        *finished.CAUSES,
        *refused.CAUSES,
        *idle.CAUSES,
        *controller.CAUSES,
        *node.CAUSES,
        *crashes.CAUSES,
        *statefulsets.CAUSES,
    ),
    remedies=REMEDIES,
    rules=idle.RULES | controller.RULES | node.RULES | finished.RULES | crashes.RULES,
)
