"""More of the layouts that installers make. pytest collects this file only when it is named."""

import pytest

from tests.platforms.disks.bench import GROW, KEY_FILE, POINT
from tests.platforms.disks.interruptions import KILL, stops_around_each_step
from volgrow.core.sizes import MIB, TIB

pytestmark = [pytest.mark.root, pytest.mark.timeout(3600)]

MOVE = (*GROW, "--move-swap")


def table(rows, own, swap, *, on=True):
    commands = [f"printf '{rows}' | sfdisk -q $d", "udevadm settle", f"mkswap -q -L myswap ${{d}}{swap}"]
    return "; ".join([*commands, *[f"swapon -p 3 ${{d}}{swap}"] * on, f"d=${{d}}{own}"])


SWAP_BEHIND = {
    "gpt": [table("label: gpt\\n,8M,U\\n,64M\\n,,S\\n", 2, 3)],
    "primary": [table("label: dos\\n,64M,,*\\n,,S\\n", 1, 2)],
    "both logical": [table("label: dos\\n,8M\\n,,E\\n,64M\\n,,S\\n", 5, 6)],
    "three logical": [table("label: dos\\n,,E\\n,8M\\n,64M\\n,,S\\n", 6, 7)],
    "behind the extended": [table("label: dos\\n,66M,E\\n,,S\\n,\\n", 5, 2)],
    "under LUKS and LVM": [table("label: dos\\n,64M\\n,,E\\n,,S\\n", 1, 5), "luks2", "lvm"],
}


@pytest.mark.parametrize(
    ("layout", "sector_bytes"), [*((name, 512) for name in SWAP_BEHIND), ("gpt", 4096), ("under LUKS and LVM", 4096)]
)
def test_swap_moves_in_any_table(bench, layout, sector_bytes):
    disk = bench.build(*SWAP_BEHIND[layout], "ext4", disk=bench.disk(sector_bytes=sector_bytes))
    swaps, (table_id, rows), size = bench.swaps(), bench.table(disk), bench.result("status", POINT)["capacity_bytes"]
    bench.enlarge(disk, 256)
    assert bench.result(*MOVE)["capacity_bytes"] >= size + 124 * MIB
    bench.enlarge(disk, 300.5)
    assert bench.result("resize", POINT, "+8MiB", *MOVE[3:])["capacity_bytes"] < size + 140 * MIB
    assert bench.result(*GROW)["cause"] is None  # the gap is now in front of the swap

    def identities(rows):
        return [{key: value for key, value in row.items() if key not in ("start", "size")} for row in rows]

    assert (bench.swaps(), bench.table(disk)[0]) == (swaps, table_id)
    assert identities(bench.table(disk)[1]) == identities(rows)
    assert "No errors detected" in bench.run(f"sfdisk --verify {disk.path}").stdout
    bench.assert_intact("ext4")


def test_the_swap_is_on_again_after_a_kill_on_each_side_of_every_step(bench):
    disk = bench.build("debian", "ext4", disk=bench.disk(179))
    swaps, mib = bench.swaps(), 179
    bench.enlarge(disk, 200)
    for env in stops_around_each_step(bench, MOVE, KILL):
        bench.enlarge(disk, mib := max(mib + 20, 200))
        bench.volgrow(*MOVE, env=env, expect=-9)
        assert bench.result(*MOVE)["capacity_bytes"] == (mib - 50) * MIB
        assert bench.swaps() == swaps
    bench.assert_intact("ext4")


def test_swap_that_was_left_off_is_reported_and_a_failure_turns_it_on(bench):
    bench.enlarge(bench.build("debian", "ext4", disk=bench.disk(179)), 256)
    swaps = bench.swaps()
    assert bench.result(*MOVE, env=bench.shim("dd", "exit 1"), expect=1)["cause"] == "step-failed"
    assert bench.swaps() == swaps
    bench.volgrow(*MOVE, env=bench.shim("partx", KILL), expect=-9)
    bench.paste(bench.finding("growth-interrupted"))
    assert bench.swaps() == swaps


def test_a_closed_terminal_does_not_leave_the_swap_off(bench):
    bench.enlarge(bench.build("debian", "ext4", disk=bench.disk(179)), 256)
    swaps = bench.swaps()
    bench.volgrow(*MOVE, env=bench.shim("swapoff", 'kill -HUP $PPID; exec $real "$@"'), expect=3)
    assert bench.swaps() == swaps


def test_swap_that_holds_what_would_be_lost_is_not_moved(bench):
    disk = bench.build("debian", "ext4", disk=bench.disk(179))
    bench.enlarge(disk, 256)
    bench.swap_out(40)
    bench.run("""
        mkdir /mnt/ballast; mount -t ramfs ramfs /mnt/ballast
        head -c $(awk '/MemAvailable/ {print $2 - 80000}' /proc/meminfo)K /dev/zero > /mnt/ballast/file
    """)
    assert "memory has room for" in bench.refuses("swap-not-movable", *MOVE)
    bench.run(f"umount /mnt/ballast; swapoff -a; printf 'S1SUSPEND\\0' | dd of={disk.path}-part5 bs=1 seek=4086")
    assert "hibernation image" in bench.refuses("swap-not-movable", *MOVE)
    assert "volgrow resize" not in bench.finding("partition-not-last")["remedy"]
    bench.run(f"mkfs.ext4 -qF {disk.path}-part5")  # its type still says swap
    bench.refuses("partition-not-last", *MOVE)


def test_swap_that_is_off_stays_off(bench):
    disk = bench.build(table("label: gpt\\n,64M\\n,,S\\n", 1, 2, on=False), "ext4")
    identity = f"blkid -p -o value -s UUID {disk.path}-part2"
    before = bench.run(identity).stdout
    bench.enlarge(disk, 256)
    assert bench.result(*MOVE)["action"] == "grown"
    assert (bench.swaps(), bench.run(f"udevadm settle; {identity}").stdout) == ("", before)


@pytest.mark.parametrize("then", ["swapoff -a", "true"], ids=["off", "still on"])
def test_swap_that_was_deleted_from_the_table_is_not_blamed(bench, then):
    disk = bench.build("debian", "ext4", disk=bench.disk(179))
    bench.run(f"{then}; sfdisk -q --no-reread --no-tell-kernel --delete {disk.path} 5 2")
    bench.paste(bench.result("explain", POINT)["findings"][-1], "--yes")
    assert bench.result("status", POINT)["capacity_bytes"] == 178 * MIB
    bench.assert_intact("ext4")


@pytest.mark.parametrize("label", ["dos", "gpt"])
def test_a_pv_with_data_behind_it_is_told_how_to_add_a_partition(bench, label):
    rows = f"printf 'label: {label}\\n,64M\\n,\\n' | sfdisk -q $d; udevadm settle; mkfs.ext4 -q ${{d}}2; d=${{d}}1"
    disk = bench.build(rows, "lvm", "ext4")
    bench.enlarge(disk, 256)
    bench.refuses("partition-not-last", *MOVE)
    bench.paste(bench.finding("partition-not-last"))
    assert bench.result("status", POINT)["capacity_bytes"] == 184 * MIB
    bench.run(f"e2fsck -fn {disk.path}-part2")


def test_a_disk_joins_through_a_kill_on_each_side_of_every_step(bench):
    bench.build("lvm", "ext4", disk=bench.disk(32))
    disk = bench.disk(32)
    for count, env in enumerate(stops_around_each_step(bench, (*GROW, "--add-disk", disk.path), KILL), 2):
        bench.volgrow(*GROW, "--add-disk", disk.path, env=env, expect=-9)
        assert bench.result(*GROW, "--add-disk", disk.path)["capacity_bytes"] == count * 28 * MIB
        disk = bench.disk(32)
    bench.assert_intact("ext4")


def test_a_disk_that_is_not_blank_or_would_not_suit_is_not_added(bench):
    other, large_sectors = bench.disk(), bench.disk(sector_bytes=4096)
    bench.build("lvm", "ext4")

    def refusal(path=other.path):
        return bench.refuses("disk-not-usable", *GROW, "--add-disk", path)

    assert "sectors of 4096" in refusal(large_sectors.path)
    assert "not a block device" in refusal("/etc/passwd") and "No such file" in refusal("/dev/absent")
    bench.run(f'dmsetup create holder --table "0 2048 linear {other.path} 0"')
    assert "is in use" in refusal()
    bench.run("dmsetup remove --retry holder")
    name = bench.run(f"realpath {other.path}").stdout.strip()
    bench.run("mkdir /tmp/lvm; cat > /tmp/lvm/lvm.conf", stdin=f'devices {{ filter = ["r|{name}|"] }}')
    filtered = {"LVM_SYSTEM_DIR": "/tmp/lvm"}
    assert "would fail" in bench.refuses("step-failed", *GROW, "--add-disk", other.path, "--dry-run", env=filtered)
    bench.run(f"rm -r /tmp/lvm; pvcreate -q {other.path}")
    assert "LVM2_member" in refusal()
    bench.run(f"echo , | sfdisk -q {other.path}; udevadm settle")
    assert "has partitions" in refusal()
    assert bench.result("explain", POINT)["findings"] == []


def test_a_blank_disk_does_not_join_an_encrypted_group(bench):
    other = bench.disk()
    bench.build("luks2", "lvm", "ext4")
    assert "unencrypted" in bench.refuses("disk-not-usable", *GROW, "--add-disk", other.path)


@pytest.mark.parametrize(("layout", "count"), [("-T my-vg/pool -V 16M", 1), ("-i 2", 2), ("--type raid1 -m 1", 2)])
def test_a_pool_takes_a_blank_disk_and_a_stripe_or_a_mirror_takes_two(bench, layout, count):
    other = bench.disk(64)
    create = f"lvcreate -qy {layout} -l 100%FREE -n my-lv {'my-vg' * (count > 1)}"
    bench.build(f"vgcreate -q my-vg $d {other.path}; {create}; d=/dev/my-vg/my-lv", "ext4", disk=bench.disk(64))
    size = bench.result(*GROW)["capacity_bytes"]
    bench.disk(64), bench.disk(64)
    found = bench.finding("blank-disk")
    assert found["remedy"].count("--add-disk") == count
    bench.paste(found, "--yes")
    assert bench.result("status", POINT)["capacity_bytes"] >= size + 48 * MIB
    bench.assert_intact("ext4")


def test_a_thin_pool_grows_through_a_kill_on_each_side_of_every_step(bench):
    pool = "vgcreate -q my-vg $d; lvcreate -q -T -l 100%FREE my-vg/pool -V 48M -n my-lv; d=/dev/my-vg/my-lv"
    disk = bench.build(pool, "xfs", disk=bench.disk(64))
    bench.enlarge(disk, mib := 128)
    for env in stops_around_each_step(bench, GROW, KILL):
        bench.volgrow(*GROW, env=env, expect=-9)
        grown = bench.result(*GROW)
        assert grown["cause"] is None and grown["capacity_bytes"] >= (mib - 36) * MIB
        bench.enlarge(disk, mib := mib + 128)
    bench.assert_intact("xfs")


def test_a_suspended_pool_is_found_and_resumed(bench):
    pool = "vgcreate -q my-vg $d; lvcreate -q -T -L 32M my-vg/pool -V 32M -n my-lv; d=/dev/my-vg/my-lv"
    bench.build(pool, "ext4")
    bench.run("dmsetup suspend my--vg-pool-tpool")
    try:
        bench.paste(bench.finding("growth-interrupted"))
    finally:
        bench.run("dmsetup resume my--vg-pool-tpool")


def test_a_read_only_btrfs_snapshot_grows_through_var_as_on_microos(bench):
    disk = bench.build("gpt", "btrfs", disk=bench.disk(256))
    bench.run(f"""
        cd {POINT}; btrfs -q subvolume snapshot -r . snapshot; btrfs -q subvolume create var; cd /
        umount {POINT}; mkdir /mnt/var; mount -o subvol=var {disk.path}-part1 /mnt/var
        mount -o ro,subvol=snapshot {disk.path}-part1 {POINT}
    """)
    mounts = bench.run("cat /proc/self/mountinfo").stdout
    bench.enlarge(disk, 512)
    assert bench.result(*GROW)["capacity_bytes"] == 510 * MIB
    assert bench.run("cat /proc/self/mountinfo").stdout == mounts


@pytest.mark.parametrize("filesystem", ["xfs", "ext4"])
def test_an_overlay_root_grows_through_a_read_only_sysroot_as_on_coreos(bench, filesystem):
    disk = bench.build("gpt", filesystem)
    shares = bench.run("findmnt -t 9p -no TARGET | grep -v '^/.guest'").stdout.split()
    bound = " ".join(["/usr", "/dev", "/proc", "/sys", "/run", *shares])
    bench.enlarge(disk, 256)
    grown = bench.run(f"""
        mkdir -p /mnt/image /mnt/empty /mnt/root {POINT}/var; cd /mnt/image; mkdir sysroot var
        ln -s usr/bin usr/sbin usr/lib usr/lib64 .; for path in {bound}; do mkdir -p .$path; done
        mount -t overlay -o lowerdir=/mnt/image:/mnt/empty composefs /mnt/root; cd /mnt/root
        for path in {bound}; do mount --bind $path .$path; done
        mount -o bind,ro {POINT} sysroot; mount --bind {POINT}/var var
        chroot . volgrow resize / max --yes; findmnt -no OPTIONS /mnt/root/sysroot
    """)
    assert grown.stdout.startswith("/: grown, 126MiB -> 254MiB\nro,") and "/sysroot" in grown.stderr


def test_an_overlay_is_matched_to_a_filesystem_that_has_moved_since(bench):
    disk = bench.build("ext4")
    bench.run(f"""
        mkdir -p /mnt/early /mnt/root {POINT}/upper {POINT}/work; mount --bind {POINT} /mnt/early
        mount -t overlay -o lowerdir=/etc,upperdir=/mnt/early/upper,workdir=/mnt/early/work overlay /mnt/root
        umount /mnt/early
    """)
    bench.enlarge(disk, 256)
    assert bench.result("resize", "/mnt/root", "max")["capacity_bytes"] == 256 * MIB


def test_a_read_only_filesystem_is_told_to_remount(bench):
    bench.enlarge(bench.build("xfs"), 256)
    bench.run(f"mount -o remount,ro {POINT}")
    bench.paste(bench.finding("disk-not-claimed"))
    assert bench.df_mib() > 240


def test_free_extents_are_taken_over_an_array_that_cannot_grow_and_without_its_tools(bench):
    other = bench.disk()
    stripe = f"mdadm --create -q /dev/md0 --run --level 0 -n 2 $d {other.path}; d=/dev/md0"
    bench.build(stripe, "luks2", "small-lv", "ext4")
    broken = bench.shim("cryptsetup", "exit 1")
    assert bench.result("resize", POINT, "max", env=broken)["capacity_bytes"] >= 240 * MIB
    assert bench.result("resize", POINT, "max", "--key-file", KEY_FILE)["action"] == "unchanged"


def test_ext4_without_64bit_stops_at_16_tebibytes(bench):
    features = "-O ^64bit,^has_journal,^resize_inode,meta_bg -N 2100000 -G 4096"
    disk = bench.build(
        f"mkfs.ext4 -q -b 4096 {features} -E nodiscard $d {2**32 - 2**18}", disk=bench.disk(16 * 2**20 - 512)
    )
    bench.run(f"""
        umount {POINT}; dmsetup create holder <<< "0 {(16 * TIB - 512 * MIB) // 512} linear {disk.path} 0
        {(16 * TIB - 512 * MIB) // 512} {TIB // 512} linear $(truncate -s 1T /tmp/more; losetup -f --show /tmp/more) 0"
        mount /dev/mapper/holder {POINT}
    """)
    assert bench.finding("disk-not-claimed")["evidence"][1] == "the filesystem would gain 1024MiB"
    grown = bench.result(*GROW)
    assert (grown["capacity_bytes"], grown["cause"]) == (16 * TIB - 4096, "filesystem-limit")


def test_an_enlarged_nvme_namespace_is_seen_before_its_rescan_and_grows(bench):
    """QEMU cannot enlarge an NVMe disk, so the guest's own NVMe target serves one to it, over its loopback."""
    disk = bench.disk()
    bench.run(f"""
        modprobe -a nvmet_tcp nvme_tcp; /.guest/tools/usr/bin/busybox ip link set lo up
        mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config; cd /sys/kernel/config/nvmet
        mkdir subsystems/test subsystems/test/namespaces/1 ports/1; echo 1 > subsystems/test/attr_allow_any_host
        printf {disk.path} > subsystems/test/namespaces/1/device_path; echo 1 > subsystems/test/namespaces/1/enable
        cd ports/1; echo tcp > addr_trtype; echo ipv4 > addr_adrfam; echo 127.0.0.1 > addr_traddr
        echo 4420 > addr_trsvcid; ln -s ../../subsystems/test subsystems/
        printf transport=tcp,traddr=127.0.0.1,trsvcid=4420,nqn=test > /dev/nvme-fabrics
        until [ -e /dev/nvme0n1 ]; do sleep 0.2; done; udevadm settle
    """)
    try:
        bench.build("d=/dev/nvme0n1", table("label: gpt\\n,64M\\n,,S\\n", "p1", "p2"), "ext4", disk=disk)
        bench.enlarge(disk, 256)
        assert bench.run("blockdev --getsize64 /dev/nvme0n1").stdout == f"{128 * MIB}\n"
        assert bench.result(*MOVE, "--dry-run")["requested_bytes"] == 192 * MIB
        assert bench.result(*MOVE)["capacity_bytes"] == 192 * MIB and "myswap" in bench.swaps()
        bench.assert_intact("ext4")
    finally:
        bench.run(f"""
            umount -q {POINT} || true; swapoff -a; echo 1 > /sys/class/nvme/nvme0/delete_controller
            cd /sys/kernel/config/nvmet; rm ports/1/subsystems/test
            rmdir ports/1 subsystems/test/namespaces/1 subsystems/test
        """)
