"""A machine that boots from the disk that grows, through its firmware, GRUB and systemd.

pytest collects this file only when it is named.
"""

import pytest

from tests.platforms.disks.bench import POINT, Bench
from tests.platforms.disks.interruptions import CUT, stopping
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


@pytest.mark.parametrize(("firmware", "mib"), [("bios", 462), ("uefi", 446)])
def test_debians_root_grows_by_the_printed_command_and_boots_with_its_swap(machine, firmware, mib):
    disk, swaps = install(machine, firmware), machine.swaps()
    machine.swap_out(4)
    machine.enlarge(disk, 512)
    machine.paste(machine.finding("partition-not-last", "/"), "--yes")
    machine.run("sync")
    machine.guest.reboot(firmware)
    assert machine.swaps() == swaps and "myswap" in swaps
    assert (
        machine.run("cd /; sha256sum --quiet -c sums; lsblk -bno SIZE $(findmnt -no SOURCE /)").stdout
        == f"{mib * MIB}\n"
    )
    assert int(machine.run("df -m --output=size / | tail -1").stdout) > mib * 0.85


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
