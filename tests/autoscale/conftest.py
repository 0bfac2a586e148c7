import json

import pytest

from tests.autoscale.scripted_kubelet import ScriptedKubelet
from tests.support.host import run_here


@pytest.fixture
def kubelet(namespace):
    with ScriptedKubelet(namespace, f"{namespace.name}-node") as scripted:
        yield scripted


@pytest.fixture
def once(namespace):
    """One pass over the namespace's claims, by name. Nothing resizes here, so a request is not waited for."""

    def run_once(*arguments, expect=0, kubeconfig=namespace.kubeconfig):
        flags = ("--once", "-o", "json", "--timeout", "1s", "--kubeconfig", kubeconfig)
        ran = run_here("autoscale", "pvc", *flags, *arguments, expect=expect)
        return {found["target"].removeprefix("pvc/"): found for found in json.loads(ran.stdout)}

    return run_once
