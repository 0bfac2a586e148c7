"""A machine that boots from the disk that grows, through its firmware, GRUB and systemd.

pytest collects this file only when it is named.
"""

import pytest

from tests.platforms.disks.bench import POINT, Bench
from tests.platforms.disks.interruptions import CUT, stopping, stops_around_each_step
from tests.platforms.disks.test_unit import UNIT
from tests.support.guest import Guest, PowerCut
from tests.support.programs import VOLGROW
from volgrow.core.sizes import MIB

pytestmark = [pytest.mark.root, pytest.mark.timeout(7200)]

_ESP = (
    "printf 'label: gpt\\n,16M,U\\n,128M\\n,,S\\n' | sfdisk -q $d; udevadm settle; mkfs.vfat ${d}1; "
    "mkswap -q -L myswap ${d}3; swapon ${d}3; d=${d}2"
)


@pytest.fixture
def machine(tmp_path):
    with Guest(tmp_path, ["volgrow.cli.app", "volgrow.platforms.disks.fleet"]) as guest:
        yield Bench(guest)


def install(machine, firmware):
    """Debian's default layout. fstab names the swap by its UUID on an MBR, and by its PARTUUID on a GPT."""
    is_bios = firmware == "bios"
    disk = machine.build("debian" if is_bios else _ESP, "ext4", disk=machine.disk(179 if is_bios else 194))
    if not is_bios:
        machine.run(f"mkdir -p {POINT}/boot/efi; mount {disk.path}-part1 {POINT}/boot/efi")
    tag = "UUID" if is_bios else "PARTUUID"
    machine.run(f"""
        mkdir {POINT}/etc; swap=$(swapon --show=NAME --noheadings)
        echo "UUID=$(findmnt -no UUID {POINT}) / ext4 errors=remount-ro 0 0" > {POINT}/etc/fstab
        echo "{tag}=$(blkid -o value -s {tag} $swap) none swap sw 0 0" >> {POINT}/etc/fstab
    """)
    machine.guest.make_bootable(disk, POINT, firmware)
    machine.guest.reboot(firmware)
    return disk


def assert_whole(machine, swaps):
    assert machine.swaps() == swaps and "myswap" in swaps
    machine.run("cd /; sha256sum --quiet -c sums")


@pytest.mark.parametrize("firmware", ["bios", "uefi"])
def test_debians_root_grows_through_a_power_cut_on_each_side_of_every_step_and_boots_with_its_swap(machine, firmware):
    disk = install(machine, firmware)
    swaps, first, mib = (
        machine.swaps(),
        machine.result("status", "/")["capacity_bytes"],
        disk.image.stat().st_size // MIB,
    )
    machine.enlarge(disk, mib + 20)
    [printed] = [line for line in machine.finding("partition-not-last", "/")["remedy"].splitlines() if line[0] == " "]
    command = (*printed.split()[1:], "--yes")
    for count, env in enumerate(stops_around_each_step(machine, command, CUT), 1):
        machine.swap_out(4)
        with pytest.raises(PowerCut):
            machine.volgrow(*command, env=env)
        machine.guest.reboot(firmware)
        assert_whole(machine, swaps)
        assert machine.result(*command)["capacity_bytes"] >= first + (count * 20 - 1) * MIB
        machine.enlarge(disk, mib + (count + 1) * 20)

    machine.run("sync")
    machine.guest.reboot(firmware)
    assert_whole(machine, swaps)
    machine.guest.reboot()
    root = f"{disk.path}-part{1 if firmware == 'bios' else 2}"
    machine.run(f"mount {root} /mnt; umount /mnt; e2fsck -fn {root}")


def test_a_relative_size_is_added_once_through_a_power_cut_and_the_unit_claims_the_rest(machine):
    disk = install(machine, "bios")
    machine.enlarge(disk, 512)
    command = ("resize", "/", "+64MiB", "--move-swap", "--yes")
    with pytest.raises(PowerCut):
        machine.volgrow(*command, env=stopping(machine, "resize2fs", "after", f"sync; {CUT}"))
    machine.guest.reboot("bios")
    assert machine.result(*command)["capacity_bytes"] == (128 + 64) * MIB

    unit = (
        UNIT.read_text().replace("/usr/local/bin/volgrow", VOLGROW).replace("[Unit]", "[Unit]\nDefaultDependencies=no")
    )
    machine.run(f"cat > /run/systemd/system/{UNIT.name}; systemctl start volgrow-resize@-.service", stdin=unit)
    assert machine.result("status", "/")["capacity_bytes"] == 462 * MIB
