"""The sidecar's metric and `status` agree on what has failed."""

import msgspec
import pytest

from volgrow.platforms.kubernetes.objects.minimal import Pv, Pvc
from volgrow.platforms.kubernetes.view.sidecar_state import state_of

PV = {
    "metadata": {"name": "pv"},
    "spec": {"capacity": {"storage": "1Gi"}, "claimRef": {"namespace": "shop", "uid": "1"}, "csi": {"driver": "d"}},
}


@pytest.mark.parametrize(
    ("error", "state"),
    [
        (None, "growing"),
        ("code = Internal desc = it broke", "failed"),
        ("code = DeadlineExceeded desc = context deadline exceeded", "waiting"),
        ("code = Internal desc = api error VolumeModificationRateExceeded", "waiting"),
    ],
)
def test_an_error_that_passes_by_itself_is_no_failure(error, state):
    condition = {"type": "ControllerResizeError", "status": "True", "message": f"rpc error: {error}"}
    pvc = {
        "metadata": {"name": "data", "namespace": "shop", "uid": "1"},
        "spec": {"volumeName": "pv", "resources": {"requests": {"storage": "2Gi"}}},
        "status": {
            "phase": "Bound",
            "capacity": {"storage": "1Gi"},
            "allocatedResources": {"storage": "2Gi"},
            "allocatedResourceStatuses": {"storage": "ControllerResizeInProgress"},
            "conditions": [condition] if error else [],
        },
    }
    assert state_of(msgspec.convert(pvc, Pvc), msgspec.convert(PV, Pv)) == state
