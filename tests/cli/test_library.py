import dataclasses
from pathlib import Path

import pytest

import volgrow
from tests.support.host import run_here

EXAMPLE = Path(__file__).parents[2] / "examples/data.hcl"
MIB = 2**20


def test_every_public_name_exists_and_no_other():
    assert all(getattr(volgrow, name) for name in volgrow.__all__)
    assert not hasattr(volgrow, "parse_target")


def test_sizes_and_files_are_read_as_the_commands_read_them():
    assert volgrow.read_volume_file(EXAMPLE).volume.capacity_min_bytes == volgrow.parse_size("64MiB") == 64 * MIB
    with pytest.raises(volgrow.BadInput, match="ambiguous"):
        volgrow.parse_size("1,5G")


@pytest.mark.slow
def test_a_script_can_look_grow_and_explain(tmp_path):
    where = {"state_dir": str(tmp_path)}
    run_here("apply", EXAMPLE, "--state-dir", tmp_path)
    with pytest.raises(volgrow.BadInput, match="allow_large=True"):
        volgrow.resize("data", "1GiB", **where)
    with pytest.raises(volgrow.Refused) as refused:
        volgrow.resize("data", MIB, **where)
    assert (refused.value.cause, refused.value.exit_code) == ("shrink-refused", 1)
    (grown,) = volgrow.resize("data", "+100%", **where)
    assert (grown.action, grown.state, grown.capacity_bytes) == ("grown", "ready", 128 * MIB)
    (found,) = volgrow.status(**where)
    printed = run_here("status", "-o", "json", "--state-dir", tmp_path).only
    assert {name: value for name, value in dataclasses.asdict(found).items() if value or name in printed} == printed
    assert volgrow.explain("data", **where) == [found]


@pytest.mark.root
def test_a_clusters_failures_are_the_documented_errors(namespace):
    namespace.bound_claim("data", "1Gi")
    with pytest.raises(volgrow.NotFound):
        volgrow.status("pvc/other", kubeconfig=str(namespace.kubeconfig))
    with pytest.raises(volgrow.BadInput):
        volgrow.status("pvc", selector="a==b==c", kubeconfig=str(namespace.kubeconfig))
    with pytest.raises(volgrow.CannotLook, match="may not list"):
        volgrow.explain("pvc", kubeconfig=str(namespace.account().kubeconfig))
