"""With no flag but --yes, nothing is lost and nothing is taken that was not meant. In the guest."""

import shlex

import pytest

from tests.platforms.disks.bench import GROW, POINT
from tests.platforms.disks.test_unit import UNIT
from volgrow.core.sizes import MIB

pytestmark = [pytest.mark.root, pytest.mark.timeout(1800)]

_AUTOSCALE = ("--once", "--threshold", "200MiB", "--min-step", "16MiB", "--limit", "1GiB")


def at_boot():
    [line] = [line for line in UNIT.read_text().splitlines() if line.startswith("ExecStart=")]
    return shlex.split(line.replace("%f", POINT).replace("$OPTIONS", ""))[1:]


def test_a_full_thin_pool_grows_before_its_lv_or_nothing_does(bench):
    pool = "vgcreate -q my-vg $d; lvcreate -q -T -l 100%FREE my-vg/pool -V 256M -n my-lv; d=/dev/my-vg/my-lv"
    disk = bench.build("gpt", pool, "ext4", disk=bench.disk(64))
    bench.run(f"head -c 49M /dev/zero > {POINT}/filling; sync")
    assert "Enlarge /dev/vd" in bench.refuses("thin-pool-full", "resize", POINT, "+100%", "--yes")

    bench.enlarge(disk, 640)
    found = bench.result("explain", POINT)
    assert [layer["kind"] for layer in found["layers"]] == ["disk", "partition", "PV", "thin pool", "thin LV", "ext4"]
    bench.paste(found["findings"][0], "--yes")
    sizes = bench.run("lvs --noheadings --units m --nosuffix -o lv_size,lv_metadata_size").stdout.split()
    volume, pool, metadata = map(float, sizes)
    assert 600 < volume == pool and metadata > 4 and bench.df_mib() > 550
    assert bench.result(*GROW)["action"] == "unchanged"
    bench.assert_intact("ext4")


def test_a_disk_that_was_shrunk_under_its_partition_stops_every_write(bench):
    layout = "printf 'label: dos\\n,,\\n' | sfdisk -q $d; udevadm settle; d=${d}1"
    disk = bench.build(layout, "mkfs.btrfs -q -K -b 256M $d", disk=bench.disk(512))
    bench.enlarge(disk, 384)
    assert "at least 512MiB" in bench.refuses("layer-too-large", *at_boot())
    found = bench.result("explain", POINT, expect=1)
    assert (found["state"], [each["cause"] for each in found["findings"]]) == ("failed", ["layer-too-large"])


def test_an_lv_that_was_cut_under_its_filesystem_stops_every_write(bench):
    bench.build("small-lv", "ext4")
    bench.run("lvreduce -qf -L 48M my-vg/my-lv")
    assert "vgcfgrestore --list my-vg" in bench.refuses("layer-too-large")
    assert bench.result("autoscale", POINT, *_AUTOSCALE, expect=1)["cause"] == "layer-too-large"
    bench.paste(bench.finding("layer-too-large"))
    assert bench.run("lvs --noheadings -o lv_size").stdout.split() == ["48.00m"]


def test_a_folder_is_not_taken_for_the_filesystem_that_holds_it(bench):
    other = bench.disk()
    bench.build("small-lv", "ext4")
    folder = f"{POINT}/my srv"
    bench.run(f"mkdir -p '{folder}/db'; mkfs.ext4 -q {other.path}")
    sizes = bench.sizes()
    assert f"not a mount point, so this grows {POINT}." in bench.volgrow("resize", folder, "max", expect=2).stderr
    assert "not a mount point" in bench.volgrow("autoscale", folder, *_AUTOSCALE, expect=1).stderr
    assert bench.sizes() == sizes

    bench.run("cat > /etc/fstab", stdin=f"# a b\r\n{other.path}\t{POINT}/my\\040srv/  ext4 nofail 0 2\n")
    bench.refuses("not-mounted", "resize", f"{folder}/db", "max", "--yes")
    [finding] = bench.result("explain", folder, expect=1)["findings"]
    bench.paste(finding)
    assert bench.result("explain", folder)["target"] == folder


def test_an_lv_comes_to_depend_on_another_disk_only_when_that_is_agreed(bench):
    other = bench.disk()
    bench.build("lvm", "ext4")
    bench.run(f"vgextend -q my-vg {other.path}; lvcreate -q -L 64M -n theirs my-vg")
    bench.enlarge(other, 256)
    sizes = bench.sizes()
    assert "This spreads my-vg/my-lv onto /dev/vd" in bench.volgrow("resize", POINT, "max", expect=2).stderr
    assert bench.result(*at_boot())["action"] == "unchanged"
    assert bench.result("autoscale", POINT, *_AUTOSCALE, expect=1)["cause"] == "other-disk-needed"
    assert bench.sizes() == sizes


def test_a_btrfs_mirror_gains_what_was_asked_for_or_is_refused(bench):
    second = bench.disk(512)
    first = bench.build(f"mkfs.btrfs -q -K -d raid1 -m raid1 $d {second.path}", disk=bench.disk(512))
    bench.enlarge(first, 2048)
    assert "Enlarge /dev/vd" in bench.refuses("disk-too-small", "resize", POINT, "+512MiB")
    bench.enlarge(second, 2048)
    available = f"df --output=avail -B1 {POINT} | tail -1"
    before = int(bench.run(available).stdout)
    assert bench.result("resize", POINT, "+512MiB")["capacity_bytes"] == 1024 * MIB
    assert int(bench.run(available).stdout) - before == 512 * MIB
    bench.assert_intact("btrfs")
