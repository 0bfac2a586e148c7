"""The promises of the test setup itself, on which the other tests' safety rests."""

import os
import socket
import sys
from pathlib import Path

import pytest

from tests.support.isolation import CHECKOUT
from tests.support.loop_devices import loop_devices_under
from tests.support.manifests import rule
from tests.support.programs import run
from tests.support.waiting import wait_for

pytestmark = pytest.mark.root

CARELESS_RUN = """
import os, subprocess, sys
from tests.support.isolation import isolate

scratch = isolate()
(scratch / "image").write_bytes(bytes(1 << 20))
lower = subprocess.check_output(["losetup", "--find", "--show", scratch / "image"], text=True).strip()
subprocess.run(["losetup", "--find", lower], check=True)  # As the kubelet does for a raw block volume.
subprocess.Popen(["sleep", "600"])  # It holds the output open, so the caller would notice if it lived on.
print(scratch, os.environ.get("KUBECONFIG"), os.environ.get("NOMAD_ADDR"), flush=True)
os._exit(7)
"""


def test_a_run_has_no_network_but_loopback():
    up = run("ip", "-oneline", "link", "show", "up").stdout.splitlines()
    assert [line.split()[1] for line in up] == ["lo:"]
    socket.create_server(("127.0.0.1", 0)).close()


def test_a_run_keeps_its_status_and_leaves_nothing_behind(monkeypatch):
    monkeypatch.delenv("VOLGROW_TEST_SCRATCH")
    monkeypatch.delenv("VOLGROW_TEST_KEEP", raising=False)
    users_own = {"KUBECONFIG": os.devnull, "NOMAD_ADDR": "http://127.0.0.1:1"}

    result = run(sys.executable, "-c", CARELESS_RUN, env=users_own, cwd=CHECKOUT, expect=7)

    scratch, *inherited = result.stdout.split()
    assert inherited == ["None", "None"]
    assert not Path(scratch).exists()
    wait_for(lambda: not loop_devices_under(scratch))


def test_an_account_may_do_only_what_its_rules_say(namespace):
    namespace.pod("user", namespace.bound_claim("data"))
    account = namespace.account([rule("persistentvolumeclaims", "list")])

    assert "Bound" in run("kubectl", "--kubeconfig", account.kubeconfig, "get", "pvc").stdout
    run("kubectl", "--kubeconfig", account.kubeconfig, "get", "pods", expect=1)

    wait_for(lambda: account.refusals() == {("list", "pods")})
