"""What a new user meets first: the help, the wrong command, and a laptop that is not Linux."""

import json
import sys
from pathlib import Path

import pytest
import typer

from tests.support.host import run_here
from tests.support.programs import VOLGROW, run
from volgrow.cli.app import app

CHECKOUT = Path(__file__).parents[2]
LSBLK = "NAME   MAJ:MIN RM SIZE RO TYPE MOUNTPOINTS\nvda    254:0    0  40G  0 disk\n`-vda1 254:1    0  20G  0 part /\n"


def without_unix(*arguments, **options):
    return run(sys.executable, "-m", "tests.support.without_unix", *arguments, cwd=CHECKOUT, **options)


def test_the_help_has_every_command_with_those_for_a_full_disk_first():
    listed = run_here("--help").stdout.partition("resize is stuck:\n")[2]
    names = [line.split()[0] for line in listed.splitlines() if line.startswith("  ")]
    assert names[:3] == ["explain", "status", "resize"] and set(names) == set(typer.main.get_command(app).commands)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("resize pvc data 20Gi -n shop", "resize pvc/data 20Gi -n shop"),
        ("resize -n pod StatefulSet db +10%", "resize -n pod StatefulSet/db +10%"),
        ("explain pod db-0", "explain pod/db-0"),
        ("grow pvc/data 20Gi", "resize pvc/data 20Gi"),
        ("resize pvc/data --size=20Gi", "resize pvc/data 20Gi"),
        ("shrink pvc data 5Gi", "migrate pvc/data --size 5Gi"),
        ("resize pvc/data -30%", "migrate pvc/data --size NEW_SIZE"),
        ("migrate pvc/data --size -30%", "migrate pvc/data --size NEW_SIZE"),
    ],
)
def test_a_wrong_command_gets_the_right_one(typed, meant):
    said = run_here(*typed.split(), expect=2).stderr
    assert said.endswith(f":\n  volgrow {meant}\n") and "+-" not in said


@pytest.mark.parametrize("flags", [("-o", "json"), ("-ojson",), ("--output=json",), ("-o", "json", "--no-such")])
def test_a_refusal_is_json_for_one_who_asked_for_json(flags):
    refusal = run_here("resize", "pvc/data", "20", *flags, expect=2)
    [fields] = json.loads(refusal.stdout)
    assert (fields["target"], fields["state"], fields["cause"]) == (None, "unknown", None) and fields[
        "error"
    ] in refusal.stderr
    assert "Did you mean" not in refusal.stderr


@pytest.mark.slow
def test_without_unix_text_and_files_are_read_and_the_rest_says_that_it_needs_linux():
    without_unix()
    assert "size-over-limit" in without_unix("explain", "-f", "examples/dumps/size-over-limit.yaml", expect=1).stdout
    assert "volgrow resize / max" in without_unix("explain", "-f", "-", stdin=LSBLK, expect=None).stdout
    without_unix("validate", "examples/data.hcl")
    for command in ("resize data 1Gi", "mount data data", "plugin list", "resizer", "autoscale pvc --leader-election"):
        said = without_unix(*command.split(), expect=None)
        assert said.returncode and "needs Linux" in said.stderr.splitlines()[-1] and "Traceback" not in said.stderr


@pytest.mark.root
def test_without_unix_a_cluster_is_read_and_changed(namespace):
    claim, env = namespace.bound_claim("data"), {"KUBECONFIG": namespace.kubeconfig}
    assert "pvc/data" in without_unix("explain", "pvc/data", env=env).stdout
    without_unix("autoscale", "pvc", "--once", env=env)
    without_unix("rebind", "pvc/data", "--class", namespace.storage_class(), "--dry-run", env=env)
    without_unix("resize", "pvc/data", "2Gi", "--no-wait", env=env, expect=None)
    assert namespace.admin.get(claim)["spec"]["resources"]["requests"]["storage"] == "2Gi"


@pytest.mark.root
def test_with_no_target_a_cluster_is_offered_or_meant(namespace, volgrow):
    namespace.bound_claim("data")
    namespace.bound_claim("logs", spec={"storageClassName": (other := namespace.storage_class())})
    env = {"KUBECONFIG": namespace.kubeconfig}

    def targets(*arguments):
        return [each["target"] for each in json.loads(volgrow(*arguments, "-o", "json", env=env).stdout)]

    assert "  volgrow explain pvc -A\n" in volgrow("explain", env=env).stderr
    assert targets("explain", "-n", namespace.name) == ["pvc/data", "pvc/logs"]
    assert targets("status", "--class", other) == ["pvc/logs"]
    assert "pvc/data" in run(Path(VOLGROW).with_name("kubectl-volgrow"), "status", env=env).stdout
    assert "namespace shpo does not exist" in volgrow("status", "-n", "shpo", env=env, expect=1).stderr
    assert "nobody may not list" in volgrow("status", "--as", "nobody", env=env, expect=4).stderr
