"""A fleet at a glance, from a real API server and on a real terminal."""

import json
import re
import sys
from pathlib import Path

import pytest
import yaml

from tests.autoscale.claims import refuse
from tests.autoscale.scripted_kubelet import ScriptedKubelet
from tests.cli.test_terminal import on_terminal
from tests.support.host import run_here
from tests.support.namespace import Namespace
from tests.support.programs import VOLGROW
from volgrow.core.sizes import GIB

LONG = "prometheus-kube-prometheus-db-prometheus-kube-prometheus-0"
USED = {"data-postgres-0": (100, 100), "cache": (10, 93), "archive": (500, 20), LONG: (50, 50)}


@pytest.fixture(scope="module")
def shop(api_server):
    with Namespace(api_server) as namespace, ScriptedKubelet(namespace, f"{namespace.name}-node") as kubelet:
        for name, (size_gib, percent) in USED.items():
            claim = namespace.bound_claim(name, f"{size_gib}Gi")
            namespace.pod(name, claim, node=f"{namespace.name}-node")
            kubelet.report(name, size_gib * GIB, percent)
        refuse(namespace, namespace.bound_claim("typo", "20Gi"), "500Ti")
        namespace.request_size(namespace.bound_claim("nudged", "10Gi"), "10241Mi")
        yield namespace


def status(shop, *arguments, expect=1):
    return run_here("status", "pvc", "--kubeconfig", shop.kubeconfig, *arguments, expect=expect)


@pytest.mark.root
@pytest.mark.parametrize("columns", [60, 80, 160])
def test_the_table_fits_the_terminal_and_cuts_nothing(shop, columns):
    code, shown = on_terminal("status", "pvc", "-A", "--kubeconfig", shop.kubeconfig, COLUMNS=str(columns), NO_COLOR="")
    lines = re.sub(r"\x1b\[[0-9;]*m", "", shown).splitlines()
    assert code == 1 and all(len(line) <= columns or line.split() == [shop.name, f"pvc/{LONG}"] for line in lines)
    text = " ".join(" ".join(lines).split())
    assert all(f"pvc/{name} " in text for name in USED) and "█ 100% ready" in text
    assert "size-over-limit, 20GiB -> 500TiB" in text and "10GiB -> 10241MiB" in text
    assert text.endswith("Total: 690GiB provisioned, 234.3GiB used in 4 of 6, 2 nearly full, 1 stuck")


@pytest.mark.root
def test_in_a_pipe_each_volume_keeps_to_one_line(shop, volgrow):
    shown = volgrow(
        "status", "pvc", "--kubeconfig", shop.kubeconfig, env={"PYTHONIOENCODING": "ascii"}, expect=1
    ).stdout
    [line] = (line for line in shown.splitlines() if "filesystem-full" in line)
    assert line.split() == ["pvc/data-postgres-0", "100GiB", "#####", "100%", "ready", "filesystem-full"]


@pytest.mark.root
@pytest.mark.parametrize(
    ("order", "first"),
    [
        ("use", ["data-postgres-0", "cache", LONG, "archive"]),
        ("size", ["archive", "data-postgres-0", LONG, "typo"]),
        ("unused", ["archive", LONG, "cache", "data-postgres-0"]),
        ("name", ["archive", "cache", "data-postgres-0", "nudged"]),
    ],
)
def test_each_order_puts_what_is_unknown_last(shop, order, first):
    found = json.loads(status(shop, "--sort", order, "-o", "json").stdout)
    assert [each["target"].removeprefix("pvc/") for each in found[:4]] == first


@pytest.mark.root
def test_wide_has_every_layer_and_tells_close_sizes_apart(shop):
    header, *lines = status(shop, "-o", "wide").stdout.splitlines()
    rows = {line.split()[0]: dict(zip(header.split(), re.split("  +", line), strict=True)) for line in lines[:-2]}
    assert (rows["pvc/nudged"]["REQUESTED"], rows["pvc/nudged"]["DISK"]) == ("10241MiB", "10GiB")
    assert (rows["pvc/typo"]["ALLOCATED"], rows["pvc/cache"]["USED"]) == ("500TiB", "9.3GiB (93%)")


@pytest.mark.root
def test_whoever_may_not_ask_the_kubelets_is_told_in_one_line_what_would_show_use(shop):
    shown = status(shop.editor())
    assert sum("--prometheus-url" in line for line in shown.stderr.splitlines()) == 1 and "use unknown" in shown.stdout
    assert "unmeasured" in shown.stdout and " ready" not in shown.stdout


@pytest.mark.root
def test_watching_logs_in_once_and_says_when_a_claim_is_gone(namespace, start, tmp_path):
    version = "client.authentication.k8s.io/v1"
    credential = json.dumps(
        {"apiVersion": version, "kind": "ExecCredential", "status": {"token": namespace.server.token}}
    )
    script = f"open({str(tmp_path / 'logins')!r}, 'a').write('x'); print({credential!r})"
    config = yaml.safe_load(Path(namespace.kubeconfig).read_text())
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", script], "interactiveMode": "Never"}
    config["users"][0]["user"] = {"exec": plugin}
    (tmp_path / "config").write_text(json.dumps(config))
    claim = namespace.bound_claim()
    watch = start(VOLGROW, "status", "pvc", "--watch", "--kubeconfig", tmp_path / "config")
    watch.wait_for_log("pvc/data")
    namespace.request_size(claim, "2Gi")
    watch.wait_for_log("1GiB -> 2GiB")
    namespace.admin.delete(claim)
    watch.wait_for_log(f"pvc/data in {namespace.name}: gone")
    assert (tmp_path / "logins").read_text() == "x"


def test_a_host_with_no_volumes_points_to_the_other_places(state_dir):
    assert "volgrow status --mounts" in run_here("status").stderr
    assert run_here("status", "-o", "json").stdout == "[]\n"
