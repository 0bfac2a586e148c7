"""The answers that the CSI specification's error tables ask for."""

import pytest

from tests.driver.harness import capability, fails
from tests.support.programs import run
from volgrow.core.failures import Code
from volgrow.core.sizes import MIB

pytestmark = pytest.mark.root

SHARED = capability("ext4", mode="MULTI_NODE_MULTI_WRITER")


def stage(volume, use):
    volume.call("NodeStageVolume", staging_target_path=str(volume.staging), volume_capability=use)


def publish(volume, use, **fields):
    paths = {"staging_target_path": str(volume.staging), "target_path": str(volume.target)}
    volume.call("NodePublishVolume", volume_capability=use, **paths | fields)


def options_at(path):
    return run("findmnt", "-no", "OPTIONS", path).stdout.strip().split(",")


@pytest.mark.parametrize("kind", ["ext4", "block"])
def test_a_repeated_publish_never_turns_a_live_mount_read_only(start_driver, driver, kind):
    volume = driver.create(kind).mount()
    volume.driver = start_driver()
    for has_notes in (True, False):  # a mount that an earlier release made has none
        if not has_notes:
            run("rm", "-r", driver.state / "mount-notes")
        with fails(Code.ALREADY_EXISTS, "writable"):
            volume.publish(readonly=True)
        with fails(Code.ALREADY_EXISTS):
            publish(volume, capability(kind, mode="SINGLE_NODE_READER_ONLY"))
        assert volume.mount().write_sample() == volume.read_sample()


def test_a_publish_cut_short_before_it_became_read_only_is_finished_by_its_repeat(driver):
    volume = driver.create().mount("noexec", readonly=True)
    run("mount", "-o", "remount,bind,rw", volume.target)
    volume.publish("noexec", readonly=True)
    assert "ro" in options_at(volume.target)


@pytest.mark.parametrize("call", [stage, publish])
def test_another_use_of_a_path_that_is_taken_already_exists(driver, call):
    volume = driver.create().mount("noatime", "commit=7")
    before = options_at(volume.target), options_at(volume.staging)
    others = [("ext4", "noatime", "commit=7", "noexec"), ("ext4", "noatime", "commit=9"), ("ext4",), ("block",)]
    for other in (*others, ("xfs", "noatime", "commit=7")):
        with fails(Code.ALREADY_EXISTS):
            call(volume, capability(*other))
    call(volume, capability("", "commit=7,noatime"))
    assert (options_at(volume.target), options_at(volume.staging)) == before
    volume.unmount()
    assert not list((driver.state / "mount-notes").iterdir())
    assert "noexec" in options_at(volume.mount("noexec").target)

    raw = driver.create("block", name="raw").mount()
    with fails(Code.ALREADY_EXISTS, "raw device"):
        call(raw, capability("ext4"))


def test_a_use_that_the_volume_cannot_serve_fails_its_precondition(driver, short_tmp):
    volume = driver.create()
    for use in (SHARED, capability("zfs"), capability("xfs")):
        with fails(Code.FAILED_PRECONDITION):
            stage(volume, use)
    volume.stage()
    for use in (SHARED, capability("zfs"), capability("xfs"), capability("block")):
        with fails(Code.FAILED_PRECONDITION):
            publish(volume, use)
    with fails(Code.FAILED_PRECONDITION, "staging_target_path"):
        publish(volume, capability("ext4"), staging_target_path="")
    for malformed in ({"mount": {}}, {"access_mode": {"mode": "SINGLE_NODE_WRITER"}}):
        with fails(Code.INVALID_ARGUMENT):
            publish(volume, malformed)
    assert not volume.target.exists()
    volume.publish()
    volume.publish(target=short_tmp / "second")  # pods on one node share a ReadWriteOnce claim


@pytest.mark.parametrize("method", ["ControllerExpandVolume", "NodeExpandVolume"])
def test_an_expansion_that_does_not_suit_the_volume_changes_nothing(driver, method):
    volume = driver.create().mount()
    path = {"volume_path": str(volume.target)} if method == "NodeExpandVolume" else {}
    for use in (SHARED, capability("xfs")):
        with fails(Code.INVALID_ARGUMENT):
            volume.call(method, capacity_range={"required_bytes": 128 * MIB}, volume_capability=use, **path)
    with fails(Code.OUT_OF_RANGE, "more than the limit of 32MiB"):
        volume.call(method, capacity_range={"required_bytes": MIB, "limit_bytes": 32 * MIB}, **path)
    enough = {"required_bytes": MIB, "limit_bytes": 64 * MIB}
    reply = volume.call(method, capacity_range=enough, volume_capability={"mount": {}}, **path)
    assert reply.capacity_bytes == volume.size() == 64 * MIB


def test_no_space_suits_a_volume_for_several_nodes(driver):
    assert driver.call("GetCapacity", volume_capabilities=[capability("ext4")]).available_capacity > 0
    reply = driver.call("GetCapacity", volume_capabilities=[SHARED], parameters={"thin": "true"})
    assert (reply.available_capacity, reply.maximum_volume_size.value) == (0, 0)


def test_cleaning_up_after_an_unknown_volume_ends(driver, short_tmp):
    driver.call("NodeUnpublishVolume", volume_id="gone", target_path=str(short_tmp / "a"))
    driver.call("NodeUnstageVolume", volume_id="gone", staging_target_path=str(short_tmp / "b"))
    with fails(Code.NOT_FOUND):
        driver.call("NodeExpandVolume", volume_id="gone", volume_path=str(short_tmp / "a"))
