"""A stop at any step leaves the data whole, and the same command finishes. matrix_stops.py has every such stop."""

import pytest

from tests.platforms.disks.bench import GROW, KEY_FILE, POINT
from tests.platforms.disks.interruptions import CUT, KILL, boot, stopping, tearing
from tests.support.guest import PowerCut
from volgrow.core.sizes import MIB

pytestmark = [pytest.mark.root, pytest.mark.timeout(1800)]


def test_a_relative_size_is_added_once_through_a_power_cut_and_a_kill_after_every_step(bench):
    disk = bench.build("gpt", "luks2", "lvm", "ext4")
    bench.enlarge(disk, 256)
    command = ("resize", POINT, "+64MiB", "--yes", "--key-file", KEY_FILE)
    for tool in ("sfdisk", "partx", "cryptsetup"):
        bench.volgrow(*command, env=stopping(bench, tool, "after", KILL), expect=-9)
    with pytest.raises(PowerCut):
        bench.volgrow(*command, env=stopping(bench, "pvresize", "after", CUT))
    boot(bench, disk)
    for tool in ("lvextend", "resize2fs"):
        bench.volgrow(*command, env=stopping(bench, tool, "after", KILL), expect=-9)
    assert bench.result(*command)["capacity_bytes"] == (120 + 64) * MIB
    bench.assert_intact("ext4")


def test_a_torn_gpt_and_a_suspended_lv_are_found_and_repaired(bench):
    disk = bench.build("gpt", "lvm", "xfs")
    table_id, [before] = bench.table(disk)
    bench.enlarge(disk, 256)
    bench.volgrow(*GROW, env=tearing(bench, KILL), expect=-9)
    bench.run("dmsetup suspend my--vg-my--lv")
    found = bench.result("explain", POINT, expect=1)
    assert found["cause"] == "growth-interrupted" and len(found["findings"][0]["evidence"]) == 2

    assert bench.result(*GROW)["capacity_bytes"] == 252 * MIB
    assert bench.table(disk) == (table_id, [before | {"size": 254 * 2048}])
    assert "corrupt" not in bench.run(f"sfdisk -d {disk.path}").stderr
    bench.assert_intact("xfs")


def test_a_tool_that_exits_0_and_does_nothing_stops_the_layers_above(bench):
    bench.enlarge(bench.build("mbr", "ext4"), 256)
    before = bench.df_mib()
    failed = bench.result(*GROW, env=bench.shim("partx", "exit 0"), expect=1)
    assert (failed["cause"], bench.df_mib()) == ("step-failed", before)
    assert bench.result("resize", POINT, "max")["capacity_bytes"] == 255 * MIB
