"""The layouts that installers make, each grown by the command that `explain` prints. matrix_layouts.py has more."""

import pytest

from tests.platforms.disks.bench import GROW, KEY, POINT
from volgrow.core.sizes import MIB

pytestmark = [pytest.mark.root, pytest.mark.timeout(1800)]


def test_debians_swap_moves_with_its_identity_while_it_is_in_use(bench):
    disk = bench.build("debian", "ext4", disk=bench.disk(179))
    swaps, check = bench.swaps(), bench.swap_out(4)
    assert bench.result("resize", POINT, "max")["action"] == "unchanged"
    bench.enlarge(disk, 200)  # by less than the swap, so that its two places overlap
    assert "partition 5 (swap) lies between" in bench.refuses("partition-not-last")

    bench.paste(bench.finding("partition-not-last"), "--yes")
    again = bench.result(*GROW, "--move-swap")
    assert (again["action"], again["cause"], again["capacity_bytes"]) == ("unchanged", None, 150 * MIB)
    assert bench.swaps() == swaps and "myswap" in swaps
    bench.run(check)
    bench.assert_intact("ext4")


def test_only_a_blank_disk_is_named_and_added(bench):
    blank, raw = bench.disk(), bench.disk()
    bench.build("lvm", "ext4")
    bench.run(f"echo rows of a database | dd of={raw.path} bs=1M seek=64 conv=fsync")
    assert "holds data" in bench.refuses("disk-not-usable", *GROW, "--add-disk", raw.path)
    assert "a PV of my-vg" in bench.volgrow("resize", POINT, "max", "--add-disk", blank.path, expect=2).stderr

    found = bench.finding("blank-disk")
    assert [line.split()[0] for line in found["evidence"]] == bench.run(f"realpath {blank.path}").stdout.split()
    bench.paste(found, "--yes")
    again = bench.result(*GROW, "--add-disk", blank.path)
    assert (again["action"], again["capacity_bytes"]) == ("unchanged", 248 * MIB)
    bench.assert_intact("ext4")


def test_an_overlay_grows_through_an_ext3_whose_first_mount_is_read_only(bench):
    disk = bench.build("mkfs.ext3 -q -b 4096 $d", disk=bench.disk(32))
    bench.run(f"""
        cd {POINT}; mkdir -p var/upper var/work /mnt/var /mnt/root; mount --bind var /mnt/var
        mount -o remount,bind,ro {POINT}
        mount -t overlay -o lowerdir=/etc,upperdir=/mnt/var/upper,workdir=/mnt/var/work overlay /mnt/root
    """)
    mounts = bench.run("cat /proc/self/mountinfo").stdout
    for path, mib in ((POINT, 48), ("/mnt/root", 64)):
        bench.enlarge(disk, mib)
        bench.paste(bench.finding("disk-not-claimed", path))
        assert bench.df_mib() > mib - 12
    assert bench.run("cat /proc/self/mountinfo").stdout == mounts
    bench.run("umount /mnt/root /mnt/var")
    bench.assert_intact("ext3")


def test_the_key_file_in_crypttab_is_used(bench):
    disk = bench.build("luks2", "ext4", disk=bench.disk(32))
    uuid = bench.run(f"cryptsetup luksUUID {disk.path}; printf 'abc{KEY}def' > '/run/my key'").stdout.strip()
    options = f"luks,keyfile-offset=3,keyfile-size={len(KEY)}"
    bench.run(
        "cat > /etc/crypttab",
        stdin=f"# safe a b\nswap /dev/x /dev/urandom\nold UUID={uuid} /run/my\\040key {options}\n",
    )
    bench.enlarge(disk, 64)
    assert bench.result("resize", POINT, "max")["capacity_bytes"] == 62 * MIB


def test_a_dry_run_finds_an_old_sfdisk_and_a_cloned_disk(bench):
    clone = bench.disk(32)
    disk = bench.build("mbr", "lvm", "ext4", disk=bench.disk(32))
    bench.enlarge(disk, 64)
    old = bench.shim("sfdisk", '[ "$1" != --version ] || exec echo sfdisk from util-linux 2.34; exec $real "$@"')
    assert "2.34 is too old" in bench.refuses("tool-missing", *GROW, "--dry-run", env=old)
    bench.run(f"dd if={disk.path}-part1 of={clone.path} bs=1M count=2 conv=fsync; udevadm settle")
    assert "has the same PV as" in bench.refuses("duplicate-pv", *GROW, "--dry-run")
    bench.paste(bench.finding("duplicate-pv"))
