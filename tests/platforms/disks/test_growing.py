"""`resize` on real layers, in the guest. matrix_stacks.py has the rarer ones."""

import json

import pytest

from tests.platforms.disks.bench import GROW, KEY, KEY_FILE, POINT
from volgrow.core.sizes import MIB

pytestmark = [pytest.mark.root, pytest.mark.timeout(1800)]

_WRITER = f"""
cd {POINT}; n=0
(until [ -e /run/stop ]; do
    ((++n)); head -c 32K /dev/urandom > piece$n; sha256sum piece$n >> sums; sync piece$n; sleep 0.5
done; rm /run/stop) > /run/writer.log 2>&1 &
"""


def test_one_command_grows_gpt_luks2_lvm_and_ext4_under_a_writer(bench):
    disk = bench.build("gpt", "luks2", "lvm", "ext4", disk=bench.disk(256, bus="scsi"))
    table_id, [before] = bench.table(disk)
    bench.run(_WRITER)
    bench.enlarge(disk, 1024)

    sizes = bench.sizes()
    drawn = bench.volgrow("status", f"{POINT}/kept").stdout
    rehearsed = bench.result("resize", POINT, "max", "--dry-run", "--key-file", KEY_FILE)
    assert bench.sizes() == sizes
    assert "disk-not-claimed" in drawn and "not yet rescanned  <- 768MiB unclaimed" in drawn
    tools = [line.split(" | ")[-1].split()[0] for line in rehearsed["commands"]]
    assert tools == ["tee", "sfdisk", "partx", "cryptsetup", "pvresize", "lvextend", "resize2fs"]

    pieces = int(bench.run(f"wc -l < {POINT}/sums").stdout)
    grown = bench.run("volgrow " + " ".join(GROW))
    assert int(bench.run(f"wc -l < {POINT}/sums").stdout) > pieces
    assert bench.run("touch /run/stop; while [ -e /run/stop ]; do sleep 0.1; done; cat /run/writer.log").stdout == ""
    assert grown.stdout == f"{POINT}: grown, 248MiB -> 1016MiB\n"
    assert all(line in grown.stderr for line in rehearsed["commands"][1:]) and KEY not in grown.stderr
    assert f"size={before['size']:>12}" in bench.run("cat /run/volgrow/*.sfdisk").stdout
    assert bench.table(disk) == (table_id, [before | {"size": 1022 * 2048}])
    assert bench.df_mib() > 900

    sizes = bench.sizes()
    again = bench.result("resize", POINT, "max")
    assert (again["action"], again["state"], again["cause"]) == ("unchanged", "ready", None)
    assert bench.sizes() == sizes
    bench.assert_intact("ext4")


def test_a_logical_partition_grows_with_its_extended_one_once_that_is_confirmed(bench):
    disk = bench.build("logical", "luks1", "xfs")
    _, before = bench.table(disk)
    bench.enlarge(disk, 300.5)
    sizes = bench.sizes()
    assert "give --yes" in bench.volgrow("resize", POINT, "max", expect=2).stderr
    assert bench.sizes() == sizes

    assert bench.result("resize", POINT, "+64MiB", "--yes")["capacity_bytes"] == (107 + 64) * MIB
    assert bench.result("resize", POINT, "max", "--yes")["cause"] is None
    added = {1: 172 * 2048, 3: 172 * 2048}
    assert bench.table(disk)[1] == [row | {"size": row["size"] + added.get(at, 0)} for at, row in enumerate(before)]
    bench.assert_intact("xfs")


def test_btrfs_grows_on_the_device_that_was_enlarged(bench):
    second = bench.disk(256)
    bench.build(f"mkfs.btrfs -q -K -d single $d {second.path}", disk=bench.disk(256))
    bench.enlarge(second, 512)
    assert bench.result("resize", POINT, "max")["capacity_bytes"] == 768 * MIB
    assert f"2 size {512 * MIB} " in bench.run(f"btrfs filesystem show --raw {POINT}").stdout
    bench.assert_intact("btrfs")


def test_a_size_takes_only_that_from_the_group_and_max_takes_every_pv(bench):
    other = bench.disk()
    group = f"vgcreate -q my-vg $d; pvcreate -q --pvmetadatacopies 2 {other.path}; vgextend -q my-vg {other.path}"
    volumes = "lvcreate -q -L 64M -n my-lv my-vg $d; lvcreate -q -L 8M -n sibling my-vg $d; d=/dev/my-vg/my-lv"
    disk = bench.build("mbr", group, volumes, "ext4")
    table = bench.table(disk)
    bench.enlarge(disk, 256)
    bench.enlarge(other, 257)

    said = bench.volgrow("resize", POINT, "+32MiB").stderr
    assert "takes 8 free extents" in said and "1 other LV" in said
    assert bench.table(disk) == table
    assert bench.result("resize", POINT, "max", "--yes")["cause"] is None
    assert bench.run("lvs --noheadings --units m -o lv_size,vg_free").stdout.split() == ["496.00m", "0m", "8.00m", "0m"]
    bench.assert_intact("ext4")


def test_a_root_filesystem_with_no_room_at_all_grows(bench):
    disk = bench.build("gpt", "lvm", "ext4", disk=bench.disk(64))
    checkout = bench.run("findmnt -t 9p -no TARGET | grep -v '^/.guest'").stdout.split()
    bench.run(f"""
        cd {POINT}; cp -a /etc .; mkdir tmp; ln -s usr/bin usr/sbin usr/lib usr/lib64 .
        for path in /usr /dev /proc /sys /run {" ".join(checkout)}; do mkdir -p .$path; mount --bind $path .$path; done
        fallocate -l 1G filling || true; sync; cat /dev/zero >> more || true; sync
        if echo x > etc/lvm/probe; then exit 1; fi
    """)
    bench.enlarge(disk, 256)
    full = json.loads(bench.volgrow("explain", POINT, "-o", "json", expect=None).stdout)[0]
    assert full["cause"] == "disk-not-claimed" and full["findings"][0]["evidence"][0].startswith("partition /dev/vd")

    grown = bench.run(f"chroot {POINT} volgrow resize / max --yes")
    assert grown.stdout == "/: grown, 60MiB -> 252MiB\n" and "vgcfgbackup my-vg" in grown.stderr
    bench.run(f"cd {POINT}; head -c 1M /dev/zero > new; sha256sum -c sums")


def test_autoscale_takes_from_the_group_up_to_its_limit_and_leaves_the_table_alone(bench):
    disk = bench.build("gpt", "small-lv", "xfs")
    table = bench.table(disk)
    bench.enlarge(disk, 512)
    bench.run(f"fallocate -l 48M {POINT}/filling")
    once = ("autoscale", POINT, "--once", "--threshold", "200MiB", "--min-step", "100MiB", "--limit")

    assert bench.result(*once, "82MiB")["capacity_bytes"] == 80 * MIB
    assert bench.result(*once, "82MiB", expect=None)["cause"] == "limit-reached"
    assert bench.result(*once, "1GiB")["capacity_bytes"] == 124 * MIB
    assert bench.result(*once, "1GiB", expect=1)["cause"] == "disk-too-small"
    assert bench.table(disk) == table


def test_a_protective_mbr_keeps_its_boot_flag_even_through_a_kill(bench):
    disk = bench.build("gpt", "ext4")
    bench.run(f"sfdisk -q --no-reread --no-tell-kernel --activate {disk.path} 1")
    bench.enlarge(disk, 256)
    killing = '[[ "$*" != *-N* ]] || kill -9 $PPID; exec $real "$@"'
    bench.volgrow(*GROW, env=bench.shim("sfdisk", killing), expect=-9)
    flag = f"flock /run/volgrow/disks.lock od -An -tx1 -j446 -N1 {disk.path}"
    assert bench.run(flag).stdout.split() == ["00"]
    assert bench.result(*GROW)["capacity_bytes"] == 254 * MIB
    assert bench.run(flag).stdout.split() == ["80"]
