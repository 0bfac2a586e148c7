"""What the driver does with image files alone, which needs no root."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.driver.harness import capability, fails
from tests.support.programs import run
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, MIB, TIB

pytestmark = pytest.mark.slow


def test_an_ordinary_user_without_sbin_creates_and_grows_ext4_but_cannot_mount(start_driver, short_tmp):
    short_tmp.chmod(0o777)
    # The one capability lets it read an interpreter that is installed in root's home.
    may_read = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    as_user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *may_read] if os.geteuid() == 0 else []
    path = {"PATH": "/usr/bin:/bin"} if shutil.which("resize2fs", path="/usr/sbin:/sbin") else {}
    driver = start_driver(env=path, prefix=as_user)
    volume = driver.create()
    assert volume.expand(200 * MIB) == (200 * MIB, False)
    assert volume.ext4_bytes() == 200 * MIB <= volume.reserved()
    assert volume.image.stat().st_mode & 0o077 == 0
    volume.fsck()
    with fails(Code.PERMISSION_DENIED, "need root"):
        volume.stage()
    volume.unmount()
    volume.call("DeleteVolume")
    assert driver.files() == []
    assert driver.stop() == ""


def test_sizes_round_up_but_never_past_a_limit(driver):
    assert driver.create("xfs", 1, "a").size() == 300 * MIB
    assert driver.create("btrfs", 1, "b").size() == 256 * MIB
    assert driver.create("ext4", 1, "c").size() == 16 * MIB
    assert driver.create("block", 0, "d", thin="1").size() == GIB
    assert driver.create("block", 0, "e", limit=5 * MIB + 7).size() == 5 * MIB
    with fails(Code.OUT_OF_RANGE, "xfs needs at least 300MiB"):
        driver.create("xfs", MIB, limit=100 * MIB)
    volume = driver.create("block", MIB + 1)
    assert volume.size() == 2 * MIB
    assert volume.expand(8_000_000, limit=8_000_000) == (8_000_000, False)
    with fails(Code.OUT_OF_RANGE, "whole number of sectors"):
        volume.expand(9_000_001, limit=9_000_001)
    assert volume.expand(MIB) == (8_000_000, False)


def test_a_tail_that_ext4_cannot_use_stays_part_of_the_image(driver):
    volume = driver.create()
    for size in (129 * MIB, 257 * MIB, 300_000_256, 384 * MIB, 385 * MIB, 388 * MIB, 392 * MIB):
        assert volume.expand(size, limit=size) == (size, False)
        assert volume.size() == size <= volume.reserved()
        assert size - 8 * MIB < volume.ext4_bytes() <= size
    volume.fsck()


def test_a_small_ext4_starts_with_the_geometry_of_a_large_one(driver):
    header = " ".join(run("dumpe2fs", "-h", driver.create(size=16 * MIB).image).stdout.split())
    assert "Block size: 4096" in header and "Inodes per group: 8192" in header and "has_journal" in header


def test_the_smallest_ext4_can_grow_thousands_of_times_larger(driver):
    volume = driver.create(size=16 * MIB, thin="true")
    assert volume.expand(40 * GIB) == (40 * GIB, False)
    volume.fsck()


def test_creating_again_returns_the_volume_only_if_it_fits_the_request(driver):
    volume = driver.create()
    volume.expand(128 * MIB)
    assert driver.create().size() == 128 * MIB
    for other in ({"size": GIB}, {"limit": 64 * MIB}, {"kind": "btrfs"}, {"kind": "block"}, {"thin": "true"}):
        with fails(Code.ALREADY_EXISTS, "128MiB, reserved ext4"):
            driver.create(**other)


def test_unsupported_requests_are_refused_and_make_nothing(driver):
    for fields, text in (
        ({"volume_capabilities": [capability("zfs")]}, "'zfs' is not supported"),
        ({"volume_capabilities": [capability("ext4"), capability("xfs")]}, "both ext4 and xfs"),
        ({"volume_capabilities": [capability("ext4", mode="MULTI_NODE_MULTI_WRITER")]}, "one node"),
        ({"parameters": {"thin": "maybe"}}, "true or false"),
        ({"volume_content_source": {"snapshot": {"snapshot_id": "s"}}}, "snapshots"),
        ({"capacity_range": {"required_bytes": -1}}, "negative"),
    ):
        with fails(Code.INVALID_ARGUMENT, text):
            driver.call("CreateVolume", **{"name": "data", "volume_capabilities": [capability("ext4")], **fields})
    assert driver.files() == []


def test_names_and_ids_never_lead_outside_the_folder(driver):
    outside = driver.state / "outside.img"
    outside.write_text("kept")
    names = ["../outside", str(driver.state / "outside"), "..", ".locks", "a/b", "a\0b", "-f", "é" * 300, "a b", "a-b"]
    ids = {driver.create("block", MIB, name).id for name in names}
    assert len(ids) == len(names) and all(len(each) <= 128 for each in ids)
    assert driver.files() == sorted(f"{each}.{end}" for each in ids for end in ("img", "json"))
    (driver.images / "link.img").symlink_to(outside)
    for volume_id in ("../outside", str(driver.state / "outside"), "a\0b", "link"):
        with fails(Code.NOT_FOUND):
            driver.call("ControllerExpandVolume", volume_id=volume_id, capacity_range={"required_bytes": MIB})
        driver.call("DeleteVolume", volume_id=volume_id)
    assert outside.read_text() == "kept"
    assert sorted(path.name for path in driver.state.iterdir()) == ["images", "outside.img"]


def test_a_size_beyond_the_host_or_the_maximum_changes_nothing(start_driver):
    driver = start_driver()
    volume = driver.create()
    before = volume.image.read_bytes(), volume.reserved()
    with fails(Code.OUT_OF_RANGE, "the largest size that fits is"):
        volume.expand(10_000 * TIB)
    with fails(Code.OUT_OF_RANGE, "not enough space"):
        driver.create(size=10_000 * TIB, name="other")
    volume.driver = start_driver(env={"VOLGROW_LOOP_MAX_VOLUME_SIZE": "100MiB"})
    with fails(Code.OUT_OF_RANGE, "101MiB exceeds maximum allowed volume size 100MiB"):
        volume.expand(101 * MIB)
    assert volume.driver.call("GetCapacity").maximum_volume_size.value == 100 * MIB
    assert (volume.image.read_bytes(), volume.reserved()) == before
    assert driver.files() == ["data.img", "data.json"]


def test_a_thin_volume_takes_only_what_it_uses(driver):
    volume = driver.create(size=GIB, thin="1")
    assert volume.expand(4 * GIB) == (4 * GIB, False)
    assert volume.ext4_bytes() == 4 * GIB and volume.reserved() < 100 * MIB
    assert not volume.condition().abnormal


def test_a_lost_reservation_is_reported_and_restored_by_growth(driver):
    volume = driver.create("block")
    assert not volume.condition().abnormal
    run("fallocate", "--punch-hole", "--length", 8 * MIB, volume.image)
    assert volume.condition().abnormal and "lost reservation" in volume.condition().message
    assert driver.call("ListVolumes").entries[0].status.volume_condition.abnormal
    volume.expand(32 * MIB)
    assert volume.reserved() >= 32 * MIB and not volume.condition().abnormal


def test_a_filesystem_inside_a_raw_volume_is_left_alone(driver):
    volume = driver.create("block")
    run("mkfs.ext4", "-q", volume.image)
    before = volume.image.read_bytes()
    assert volume.expand(32 * MIB) == (32 * MIB, False)
    assert volume.image.read_bytes() == before + bytes(16 * MIB)


def test_a_damaged_ext4_is_not_grown_and_the_named_command_cures_it(driver):
    volume = driver.create()
    run("debugfs", "-w", "-R", "clri <2>", volume.image)
    with fails(Code.INTERNAL, f"Please run 'e2fsck -f {volume.image}'"):
        volume.expand(128 * MIB)
    assert volume.size() == 64 * MIB
    run("e2fsck", "-fy", volume.image, expect=1)
    assert volume.expand(128 * MIB) == (128 * MIB, False)


def test_listing_continues_after_the_last_volume_of_a_page_is_deleted(driver):
    with ThreadPoolExecutor() as pool:
        volumes = list(pool.map(lambda name: driver.create("block", MIB, name), ["a", "a-1", "a.1", "b", "c"]))
    first = driver.call("ListVolumes", max_entries=2)
    volumes[1].call("DeleteVolume")
    rest = driver.call("ListVolumes", max_entries=3, starting_token=first.next_token)
    assert [entry.volume.volume_id for entry in (*first.entries, *rest.entries)] == [each.id for each in volumes]
    assert rest.next_token == ""


def test_validation_confirms_only_what_the_volume_can_do(driver):
    volume = driver.create()

    def validate(*given, **options):
        return volume.call("ValidateVolumeCapabilities", volume_capabilities=[capability(*given, **options)])

    assert validate("").HasField("confirmed")
    assert validate("xfs").message == "volume data holds ext4, not xfs"
    assert not validate("ext4", mode="MULTI_NODE_READER_ONLY").HasField("confirmed")
