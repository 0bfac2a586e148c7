import json

import pytest

from tests.support.programs import VOLGROW, peer


@pytest.fixture(params=["ours", "upstream"])
def resizer_command(request):
    """The commands must work whichever resizer a cluster runs."""
    return (VOLGROW, "resizer") if request.param == "ours" else (peer("csi-resizer"),)


@pytest.fixture
def as_json(volgrow):
    """Runs a command on a cluster, and returns the list that it prints."""

    def run(cluster, *arguments, expect=0):
        result = volgrow(*arguments, "-o", "json", env={"KUBECONFIG": cluster.kubeconfig}, expect=expect)
        return json.loads(result.stdout)

    return run
