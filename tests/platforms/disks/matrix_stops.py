"""A kill and a power cut on each side of every step. pytest collects this file only when it is named."""

import itertools

import pytest

from tests.platforms.disks.bench import GROW, POINT
from tests.platforms.disks.interruptions import CUT, KILL, boot, stopping, stops_around_each_step, tearing
from tests.support.guest import PowerCut
from volgrow.core.sizes import GIB, MIB

pytestmark = [pytest.mark.root, pytest.mark.timeout(7200)]

_LOWER = ("sfdisk", "partx", "cryptsetup", "pvresize", "lvextend")


@pytest.mark.parametrize("how", [KILL, CUT], ids=["kill", "cut"])
@pytest.mark.parametrize(
    ("filesystem", "tools"),
    [("ext4", (*_LOWER, "resize2fs")), ("xfs", ("xfs_growfs",)), ("btrfs", ("btrfs",))],
    ids=["ext4", "xfs", "btrfs"],
)
def test_the_data_is_intact_and_the_same_command_finishes(bench, how, filesystem, tools):
    disk = bench.build("gpt", "luks2", "lvm", filesystem, disk=bench.disk(256))
    # What lies after one step lies before the next, so only the first needs both.
    stops = [(tools[0], "before"), *((tool, "after") for tool in tools)]
    for (tool, moment), mib in zip(stops, itertools.count(384, 128)):
        bench.enlarge(disk, mib)
        env = stopping(bench, tool, moment, how)
        if how == KILL:
            bench.volgrow(*GROW, env=env, expect=-9)
        else:
            with pytest.raises(PowerCut):
                bench.volgrow(*GROW, env=env)
            boot(bench, disk)
        assert bench.result(*GROW)["capacity_bytes"] == (mib - 8) * MIB, (tool, moment)
        bench.assert_intact(filesystem)


def test_debians_swap_is_found_after_a_power_cut_on_each_side_of_every_step(bench):
    disk = bench.build("debian", "ext4", disk=bench.disk(179))
    swaps, command = bench.swaps(), (*GROW, "--move-swap")
    bench.enlarge(disk, mib := 200)
    for env in stops_around_each_step(bench, command, CUT):
        bench.swap_out(1)
        with pytest.raises(PowerCut):
            bench.volgrow(*command, env=env)
        bench.guest.reboot()
        bench.run(f"swapon -p 7 -L myswap; mkdir {POINT}; mount {disk.path}-part1 {POINT}")
        assert bench.result(*command)["capacity_bytes"] == (mib - 50) * MIB
        assert bench.swaps() == swaps
        bench.enlarge(disk, mib := mib + 20)
    bench.assert_intact("ext4")


def test_an_ext4_that_was_cut_while_growing_is_not_grown_again_until_it_is_remounted(bench):
    disk = bench.build("ext4")
    bench.enlarge(disk, 256 * GIB // MIB)
    first = bench.df_mib()
    halfway = f"""
        $real "$@" &
        until (($(stat -f -c %b {POINT}) > {int(first * 256)})); do :; done
        touch {POINT}/marker; sync {POINT}/marker; power-cut
    """
    with pytest.raises(PowerCut):
        bench.volgrow(*GROW, env=bench.shim("resize2fs", halfway))
    bench.guest.reboot()
    bench.run(f"mkdir {POINT}; mount {disk.path} {POINT}")
    bench.refuses("remount-needed")
    bench.run(f"umount {POINT}; mount {disk.path} {POINT}")
    assert bench.result(*GROW)["capacity_bytes"] == 256 * GIB
    bench.assert_intact("ext4")


def test_the_command_that_was_printed_brings_back_a_gpt_that_a_power_cut_tore(bench):
    disk = bench.build("gpt", "ext4")
    bench.enlarge(disk, 256)
    said = bench.volgrow("resize", POINT, "max", expect=2).stderr
    way_back = said.partition("with the disk's name there:\n")[2].splitlines()[0]
    with pytest.raises(PowerCut):
        bench.volgrow(*GROW, env=tearing(bench, CUT))
    bench.guest.reboot()
    bench.run(f"test ! -e {disk.path}-part1; {way_back}")
    bench.run(f"udevadm settle; blockdev --rereadpt {disk.path}; udevadm settle")
    bench.run(f"mkdir {POINT}; mount {disk.path}-part1 {POINT}")
    assert bench.result(*GROW)["capacity_bytes"] == 254 * MIB
    bench.assert_intact("ext4")
