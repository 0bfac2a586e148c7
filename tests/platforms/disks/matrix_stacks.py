"""The rarer stacks. Emulation makes them too slow for every run, so pytest collects this file only when it is named."""

import pytest

from tests.platforms.disks.bench import GROW, KEY_FILE, POINT
from volgrow.core.sizes import MIB

pytestmark = [pytest.mark.root, pytest.mark.timeout(1800)]

_MIRROR = "mdadm --create -q /dev/md0 --run --assume-clean --level 1 -n 2"


def assert_finished(bench, filesystem, at_least_mib):
    grown = bench.result(*GROW)
    assert (grown["action"], grown["cause"]) == ("grown", None) and grown["capacity_bytes"] >= at_least_mib * MIB
    assert bench.result("resize", POINT, "max")["action"] == "unchanged"
    bench.assert_intact(filesystem)


@pytest.mark.parametrize(
    ("layers", "sector_bytes"),
    [(("ext4",), 512), (("gpt", "luks2", "btrfs"), 4096), (("mbr", "lvm", "luks2", "xfs"), 4096)],
)
def test_layers_grow_in_any_order_on_either_sector_size(bench, layers, sector_bytes):
    bench.enlarge(bench.build(*layers, disk=bench.disk(256, sector_bytes=sector_bytes)), 512.25)
    assert_finished(bench, layers[-1], 500)


def test_luks2_opens_again_on_a_partition_that_starts_at_an_odd_sector(bench):
    layout = "printf 'label: dos\\n63,131072\\n' | sfdisk -q $d; udevadm settle; d=${d}1"
    disk = bench.build(layout, "luks2", "ext4")
    assert_finished(bench, "ext4", 124)
    bench.run(f"umount {POINT}; cryptsetup close safe; cryptsetup open -d {KEY_FILE} {disk.path}-part1 safe")


def test_a_gpts_names_flags_and_neighbours_stay_as_they_were(bench):
    rows = 'label: gpt\\n4: start=1M,size=8M,name="é fi"\\n2: size=64M,name="a b",attrs=LegacyBIOSBootable\\n'
    rows = rows.replace("4: ", "/dev/x4: ").replace("2: ", "/dev/x2: ")
    disk = bench.build(f"printf '{rows}' | sfdisk -q $d; udevadm settle; d=${{d}}2", "ext4")
    table_id, (own, other) = bench.table(disk)
    bench.enlarge(disk, 256)
    assert_finished(bench, "ext4", 246)
    assert bench.table(disk) == (table_id, [own | {"size": 246 * 2048}, other])


@pytest.mark.parametrize("filesystem", ["xfs", "btrfs"])
def test_a_filesystem_with_no_room_at_all_grows(bench, filesystem):
    disk = bench.build("gpt", filesystem, disk=bench.disk(128))
    bench.run(
        f"cd {POINT}; cat /dev/zero > filling || true; sync; n=0; while ((++n < 300)) && echo x > small$n; do :; done"
    )
    bench.enlarge(disk, 512)
    assert_finished(bench, filesystem, 510)


def test_an_nvme_controller_is_rescanned(bench):
    """QEMU cannot enlarge such a disk, so the partition starts small."""
    bench.run("modprobe nvme")
    bench.build("echo ,64M | sfdisk -q -X gpt $d; udevadm settle; d=${d}p1", "ext4", disk=bench.disk(bus="nvme"))
    assert bench.result(*GROW, "--dry-run")["commands"][0].endswith("/rescan_controller")
    assert_finished(bench, "ext4", 126)


def test_a_loop_device_learns_that_its_file_has_grown(bench):
    bench.build("truncate -s 32M /tmp/image; d=$(losetup --find --show /tmp/image)", "ext4")
    bench.run("truncate -s 64M /tmp/image")
    assert bench.result("status", POINT)["cause"] == "disk-not-claimed"
    assert_finished(bench, "ext4", 64)


def test_a_mirror_grows_once_both_members_can(bench):
    other = bench.disk()
    table = f"echo , | sfdisk -q -X gpt {other.path}; udevadm settle"
    first = bench.build("gpt", table, f"{_MIRROR} --metadata 1.2 $d {other.path}-part1; d=/dev/md0", "ext4")
    bench.enlarge(first, 256)
    bench.refuses("disk-too-small")
    bench.enlarge(other, 300)
    grown = bench.result(*GROW)
    assert grown["capacity_bytes"] >= 252 * MIB
    bench.run("mdadm --wait /dev/md0 || true")
    bench.assert_intact("ext4")


@pytest.mark.parametrize("metadata", ["0.90", "1.0"])
def test_a_mirror_with_metadata_at_the_end_grows_into_disks_that_are_already_larger(bench, metadata):
    other = bench.disk()
    first = bench.build(f"{_MIRROR} --metadata {metadata} $d {other.path}; d=/dev/md0", "ext4")
    for disk in (first, other):
        bench.enlarge(disk, 256)
    assert_finished(bench, "ext4", 254)
    bench.run(f"umount {POINT}; udevadm settle; mdadm --stop /dev/md0; mdadm -A /dev/md0 {first.path} {other.path}")


def test_a_partition_on_multipath_grows_through_its_map(bench):
    disk = bench.disk(bus="multipath")
    bench.run("""
        printf 'defaults {\\n user_friendly_names yes\\n find_multipaths greedy\\n}\\n' > /etc/multipath.conf
        modprobe -a dm_multipath dm_service_time; multipathd -d > /run/multipathd.log 2>&1 &
        until [ -e /dev/mapper/mpatha ]; do sleep 0.2; done; udevadm settle
    """)
    try:
        table = "printf 'label: gpt\\n,\\n' | sfdisk -q --no-tell-kernel --no-reread /dev/mapper/mpatha"
        bench.build(table, "kpartx -as -p -part /dev/mapper/mpatha; d=/dev/mapper/mpatha-part1", "ext4", disk=disk)
        bench.enlarge(disk, 256)
        assert_finished(bench, "ext4", 254)
    finally:
        bench.run("multipathd shutdown; rm /etc/multipath.conf")


def test_a_size_for_a_thin_lv_grows_its_pool_by_as_much(bench):
    pool = "vgcreate -q my-vg $d; lvcreate -q -T -L 32M my-vg/pool -V 64M -n my-lv; d=/dev/my-vg/my-lv"
    bench.build(pool, "ext4")
    bench.run("lvcreate -q -s -n before my-vg/my-lv")
    grown = bench.volgrow("resize", POINT, "+64MiB")
    assert "64MiB -> 128MiB" in grown.stdout and "my-vg/pool will promise 32" in grown.stderr
    assert bench.run("lvs --noheadings -o lv_size my-vg/pool").stdout.split() == ["96.00m"]
    bench.assert_intact("ext4")


def test_the_origin_of_a_snapshot_is_refused(bench):
    bench.enlarge(bench.build("gpt", "small-lv", "ext4"), 256)
    bench.run("lvcreate -q -s -L 8M -n before my-vg/my-lv")
    assert "origin of a snapshot" in bench.refuses("layer-unsupported")


@pytest.mark.parametrize(("layout", "mib"), [("-i 2", 504), ("--type raid1 -m 1", 248)])
def test_a_striped_or_mirrored_lv_grows_once_each_of_its_disks_has(bench, layout, mib):
    other = bench.disk()
    volume = f"vgcreate -q my-vg $d {other.path}; lvcreate -qy {layout} -l 100%FREE -n my-lv my-vg; d=/dev/my-vg/my-lv"
    bench.enlarge(bench.build(volume, "ext4"), 300)
    name = bench.run(f"realpath {other.path}").stdout.strip()
    assert f"Enlarge {name} (now" in bench.refuses("disk-too-small")
    bench.enlarge(other, 256)
    assert bench.result("resize", POINT, "+3MiB")["action"] == "grown"
    assert bench.result(*GROW)["capacity_bytes"] == mib * MIB
    assert len(set(bench.run("lvs --noheadings -o segtype,stripes my-vg/my-lv").stdout.splitlines())) == 1
    bench.assert_intact("ext4")


def test_a_host_volume_points_to_its_own_target(bench):
    text = 'id = "data"\ntype = "csi"\nplugin_id = "volgrow-loop"\ncapacity_min = "32MiB"\n'
    text += 'capability {\n access_mode = "single-node-writer"\n attachment_mode = "file-system"\n}\n'
    state = ("--state-dir", "/tmp/state")
    bench.run("cat > /tmp/data.hcl", stdin=text)
    bench.volgrow("apply", "/tmp/data.hcl", *state)
    bench.volgrow("mount", "data", POINT, *state)
    assert "volgrow resize host/data SIZE --state-dir /tmp/state" in bench.refuses("managed-elsewhere")
    bench.volgrow("unmount", "data", *state)


def test_ctrl_c_lets_the_tool_finish_and_stops_before_the_next(bench):
    bench.enlarge(bench.build("gpt", "ext4"), 256)
    before = bench.df_mib()
    twice = '[[ "$*" != *--lock* ]] || { kill -INT $PPID; sleep 1; kill -INT $PPID; sleep 1; }; exec $real "$@"'
    assert "Run the same command again" in bench.volgrow(*GROW, env=bench.shim("sfdisk", twice), expect=3).stderr
    assert bench.df_mib() == before
    assert bench.result("resize", POINT, "max")["capacity_bytes"] == 254 * MIB
