"""An example of each cause about procedures, for the page of causes and its test."""

from tests.diagnosis.examples import READY, with_facts
from volgrow.platforms.kubernetes.causes.facts import InterruptedProcedure

_OFFLINE = InterruptedProcedure(("no run is renewing its record",), ("resize", "pvc/data", "20GiB", "--offline"))

DIAGNOSED = {"procedure-interrupted": with_facts(READY, procedure=_OFFLINE)}
REFUSED = {}
