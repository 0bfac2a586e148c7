"""`kubectl volgrow`: its archive, its completion, and its key in k9s."""

import hashlib
import os
import string
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

from tests.support.programs import VOLGROW, require_tool, run

pytestmark = pytest.mark.root

CHECKOUT = Path(__file__).parents[2]
WITH_VOLGROW = f"{Path(VOLGROW).parent}{os.pathsep}{os.environ['PATH']}"


@pytest.mark.timeout(900)
def test_the_archive_explains_a_claim_with_no_python_on_the_path(namespace, tmp_path):
    run(sys.executable, CHECKOUT / "scripts/build_archive.py", tmp_path, timeout=800)
    [download] = yaml.safe_load((tmp_path / "volgrow.yaml").read_text())["spec"]["platforms"]
    archive = tmp_path / download["uri"].rpartition("/")[2]
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == download["sha256"]
    with tarfile.open(archive) as files:
        files.extractall(tmp_path / "store", filter="data")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / download["bin"]).symlink_to(tmp_path / "store" / download["bin"])  # as krew installs it

    def plugin(*arguments, expect=0):
        env = {"PATH": tmp_path / "bin", "KUBECONFIG": namespace.kubeconfig}
        return run(require_tool("kubectl"), "volgrow", *arguments, env=env, expect=expect, cwd=tmp_path)

    namespace.bound_claim("data")
    assert f"pvc/data in {namespace.name}" in plugin("explain").stdout
    assert "retain" in plugin("migrate", "pvc/data", "--size=2Gi", "--image=any", "--dry-run").stderr.lower()
    assert (
        "size-over-limit" in plugin("explain", "-f", CHECKOUT / "examples/dumps/size-over-limit.yaml", expect=1).stdout
    )
    assert "Python package" in plugin("status", "host", expect=2).stderr


@pytest.mark.parametrize(("words", "offered"), [(["ex"], "explain"), (["resize", "pvc/data", "--offl"], "--offline")])
def test_kubectl_completes_commands_and_flags(words, offered):
    completed = run(require_tool("kubectl"), "__complete", "volgrow", *words, env={"PATH": WITH_VOLGROW})
    assert completed.stdout.splitlines()[:-1] == [offered]


def test_the_key_in_k9s_explains_the_chosen_row(namespace):
    namespace.bound_claim("data")
    [plugin] = yaml.safe_load((CHECKOUT / "deploy/k9s/plugins.yaml").read_text())["plugins"].values()
    context = yaml.safe_load(Path(namespace.kubeconfig).read_text())["current-context"]
    row = {"RESOURCE_NAME": plugin["scopes"][0], "NAME": "data", "NAMESPACE": namespace.name, "CONTEXT": context}
    words = [string.Template(each).safe_substitute(row).replace("| less", "") for each in plugin["args"]]
    said = run(plugin["command"], *words, env={"PATH": WITH_VOLGROW, "KUBECONFIG": namespace.kubeconfig}).stdout
    assert f"pvc/data in {namespace.name}" in said
