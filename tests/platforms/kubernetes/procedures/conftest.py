import pytest

from tests.support.programs import VOLGROW


@pytest.fixture
def launch(namespace, start):
    return lambda *words: start(VOLGROW, *words, "--yes", env={"KUBECONFIG": namespace.kubeconfig})
