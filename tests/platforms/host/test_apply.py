import json

import pytest

from tests.support.programs import VOLGROW
from tests.support.scripted_driver import EXPAND, Abort, failing
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB
from volgrow.csi import csi_pb2 as pb

SECRETS = 'secrets { key = "correct-horse" }\nmount_options { mount_flags = ["password=battery-staple"] }'


def applied(cli, *arguments, expect=0):
    return cli("apply", *arguments, "-o", "json", expect=expect).only


def test_says_whether_it_created_grew_or_left_a_volume(cli, driver, file):
    assert cli("apply", file()).stdout == "data: created, 1GiB\n"
    assert cli("apply", file()).stdout == "data: unchanged, 1GiB\n"
    assert cli("apply", file(size="2GiB")).stdout == "data: grown, 1GiB -> 2GiB\n"
    assert driver.asked == [2 * GIB] and len(driver.requests("CreateVolume")) == 1


def test_json_has_the_promised_fields(cli, data, file):
    assert applied(cli, file(size="2GiB")) == {
        "target": "data",
        "namespace": "default",
        "state": "ready",
        "cause": None,
        "requested_bytes": 2 * GIB,
        "allocated_bytes": 2 * GIB,
        "volume_bytes": 2 * GIB,
        "capacity_bytes": 2 * GIB,
        "filesystem_bytes": None,
        "used_bytes": None,
        "seconds_until_full": None,
        "full": None,
        "driver": "scripted",
        **dict.fromkeys(("storage_class", "pods", "owner", "template")),
        "action": "grown",
    }


def test_a_file_that_asks_for_less_is_told_so(cli, driver, data, file):
    assert "less than the 1GiB that it has" in cli("apply", file(size="512MiB")).stderr
    assert "less than the 1GiB that it has" in cli("apply", file(size="512MiB")).stderr
    assert not driver.asked


def test_rounding_by_the_driver_is_not_a_request_for_less(cli, driver, file):
    driver.unit_bytes = 4 * GIB
    cli("apply", file())
    assert cli("apply", file()).stderr == ""


def test_a_dry_run_changes_nothing(cli, driver, data, file):
    ran = cli("apply", file(size="2GiB"), file("new"), "--dry-run")
    assert ran.stdout == "data: would grow, 1GiB -> 2GiB\nnew: would create, 1GiB\n"
    assert driver.sizes == {"data": GIB} and cli("status", "-o", "json").only["requested_bytes"] == GIB


def test_every_file_is_checked_before_any_change(cli, driver, data, file):
    files = file(size="2GiB"), file("a", plugin="absent"), file("b", name="data")
    said = cli("apply", *files, expect=2).stderr
    assert "both have the name 'data'" in said
    said = cli("apply", file("c"), *files[1:], expect=1).stderr
    assert "no plugin 'absent'" in said and "b has the same name as data" in said and "Nothing was changed" in said
    assert driver.sizes == {"data": GIB}


def test_an_id_is_unique_whatever_the_namespace(cli, driver, file):
    cli("apply", file(namespace="one"), file(namespace="two", name="other"), expect=2)
    cli("apply", file(namespace="one"))
    assert "namespace one" in cli("apply", file(namespace="two"), expect=2).stderr


@pytest.mark.parametrize("change", [{"name": "other"}, {"external_id": "other"}, {"more": "parameters { a = 1 }"}])
def test_what_made_the_disk_cannot_change(cli, data, file, change):
    assert "cannot change once the volume exists" in cli("apply", file(**change), expect=1).stderr


def test_a_maximum_below_the_present_size_is_refused_with_exact_sizes(cli, data, file):
    said = cli("apply", file(size="1MB", capacity_max="1073741823"), expect=1).stderr
    assert "1073741823B" in said and "1GiB" in said


def test_growing_keeps_the_secrets_and_flags_that_the_file_leaves_out(cli, driver, file):
    cli("apply", file(more=SECRETS))
    cli("apply", file(size="2GiB", capacity_max="5GiB"))
    (request,) = driver.requests(EXPAND)
    assert request.secrets == {"key": "correct-horse"} and request.capacity_range.limit_bytes == 5 * GIB
    assert request.volume_capability.mount.mount_flags == ["password=battery-staple"]


def test_a_changed_secret_is_stored(cli, driver, file):
    cli("apply", file(more=SECRETS))
    assert applied(cli, file(more='secrets { key = "rotated" }'))["action"] == "updated"
    cli("resize", "data", "2GiB")
    assert driver.requests(EXPAND)[0].secrets == {"key": "rotated"}


def test_every_field_reaches_create_volume(cli, driver, file):
    more = 'parameters { tier = "fast" }\ntopology_request { required { topology { segments { zone = "a" } } } }'
    cli("apply", file(name="disk", snapshot_id="snap", capacity_max="2GiB", mode="block-device", more=more))
    (request,) = driver.requests("CreateVolume")
    assert (request.name, request.parameters) == ("disk", {"tier": "fast"})
    assert (request.capacity_range.required_bytes, request.capacity_range.limit_bytes) == (GIB, 2 * GIB)
    assert request.volume_content_source.snapshot.snapshot_id == "snap"
    assert request.accessibility_requirements.requisite[0].segments == {"zone": "a"}
    assert request.volume_capabilities[0].HasField("block")


@pytest.mark.parametrize("capability", ["GET_VOLUME", "LIST_VOLUMES"])
def test_a_registered_volume_has_its_real_size(cli, driver, file, capability):
    driver.controller.add(capability)
    driver.sizes["disk-7"] = 3 * GIB
    result = applied(cli, file(external_id="disk-7"))
    assert (result["action"], result["capacity_bytes"]) == ("registered", 3 * GIB)
    assert not driver.asked and not driver.requests("CreateVolume")


def test_a_size_that_the_driver_cannot_tell_is_unknown_not_zero(cli, driver, file):
    driver.sizes["disk-7"] = 3 * GIB
    result = applied(cli, file(size=None, external_id="disk-7"))
    assert (result["state"], result["capacity_bytes"], result["volume_bytes"]) == ("ready", None, None)
    assert "not known" in cli("resize", "data", "+25%", expect=1).stderr
    assert "not known" in cli("resize", "data", "500TiB", expect=2).stderr and not driver.asked
    assert applied(cli, file(external_id="disk-7"), "--allow-large")["capacity_bytes"] == 3 * GIB


def test_registration_is_validated_before_anything_grows(cli, driver, file):
    driver.scripts["ValidateVolumeCapabilities"] = lambda _: pb.ValidateVolumeCapabilitiesResponse(message="no block")
    assert "no block" in cli("apply", file(external_id="disk-7"), expect=1).stderr
    assert not driver.asked and cli("status", "-o", "json").stdout == "[]\n"


def test_one_disk_cannot_have_two_ids(cli, driver, data, file):
    assert "same external_id as data" in cli("apply", file("twin", external_id="data"), expect=1).stderr


def test_a_disk_grown_by_hand_is_seen_and_never_asked_for_less(cli, driver, data, file):
    driver.controller.add("GET_VOLUME")
    driver.sizes["data"] = 5 * GIB
    assert applied(cli, file())["volume_bytes"] == 5 * GIB
    assert applied(cli, file(size="2GiB"))["capacity_bytes"] == 5 * GIB
    assert driver.asked == [5 * GIB]


def test_a_disk_smaller_than_its_record_is_reported(cli, driver, data, file):
    driver.controller.add("GET_VOLUME")
    driver.sizes["data"] = GIB // 2
    assert "reports 512MiB, less than the 1GiB on record" in cli("apply", file(), expect=1).stderr


def test_a_refused_creation_leaves_no_record_and_stops_no_other(cli, driver, file):
    driver.scripts["CreateVolume"] = failing(Code.OUT_OF_RANGE, "too big", when=lambda request: request.name == "a")
    ran = cli("apply", file("a"), file("b"), "-o", "json", expect=1)
    assert [(each["action"], each["state"]) for each in json.loads(ran.stdout)] == [
        ("failed", "failed"),
        ("created", "ready"),
    ]
    assert "a: it was not created" in ran.stderr and cli("status", "-o", "json").only["target"] == "b"


def lose_replies(driver):
    def script(request):
        driver.handle(request)
        raise Abort(Code.DEADLINE_EXCEEDED)

    driver.scripts["CreateVolume"] = script


def test_a_creation_whose_reply_was_lost_is_repeated_at_the_same_size(cli, driver, file):
    lose_replies(driver)
    assert applied(cli, file(), "--no-wait", expect=3)["action"] == "requested"
    driver.scripts.clear()
    assert applied(cli, file(size="2GiB"))["capacity_bytes"] == 2 * GIB
    assert {request.capacity_range.required_bytes for request in driver.requests("CreateVolume")} == {GIB}


def test_deleting_a_volume_whose_creation_was_cut_short_leaks_no_disk(cli, driver, file):
    lose_replies(driver)
    cli("apply", file(), "--no-wait", expect=3)
    driver.scripts.clear()
    cli("delete", "data", "--yes")
    assert not driver.sizes


def test_volumes_are_worked_on_concurrently(cli, driver, file):
    release = driver.hold("CreateVolume", when=lambda request: request.name == "a")
    held = driver.scripts["CreateVolume"]
    finished = []

    def script(request):
        held(request)
        finished.append(request.name)
        release.set()

    driver.scripts["CreateVolume"] = script
    cli("apply", file("a"), file("b"))
    assert finished == ["b", "a"]


def test_a_volume_is_looked_up_and_validated_once(cli, driver, file):
    driver.controller.add("GET_VOLUME")
    driver.sizes["disk-7"] = GIB
    cli("apply", file(external_id="disk-7"))
    cli("apply", file(external_id="disk-7"))
    assert [len(driver.requests(call)) for call in ("ValidateVolumeCapabilities", "ControllerGetVolume")] == [1, 2]


@pytest.mark.slow
def test_growth_by_another_command_after_the_checks_is_not_overwritten(cli, driver, data, file, start):
    driver.controller.add("GET_VOLUME")
    release = driver.hold("ControllerGetVolume", when=lambda _: not driver.asked)
    applying = start(VOLGROW, "apply", file(size="2GiB"))
    applying.wait_for(lambda: driver.requests("ControllerGetVolume"))
    cli("resize", "data", "3GiB")
    release.set()
    assert applying.process.wait(60) == 0
    assert driver.asked == [3 * GIB] and cli("status", "-o", "json").only["capacity_bytes"] == 3 * GIB


def test_tenfold_growth_needs_allow_large(cli, driver, data, file):
    assert "--allow-large" in cli("apply", file(size="11GiB"), "--yes", expect=2).stderr
    assert not driver.asked
    cli("apply", file(size="11GiB"), "--allow-large")


def test_putting_the_old_size_back_withdraws_a_failed_request(cli, driver, data, file):
    driver.scripts[EXPAND] = failing(Code.OUT_OF_RANGE)
    assert applied(cli, file(size="9GiB"), expect=1)["action"] == "failed"
    result = applied(cli, file())
    assert (result["action"], result["state"], result["requested_bytes"]) == ("withdrawn", "ready", GIB)


def test_applying_the_same_file_again_does_not_cancel_a_resize_that_waits(cli, driver, data, file, mount_path):
    driver.plugin = {"CONTROLLER_SERVICE", "OFFLINE"}
    cli("mount", "data", mount_path)
    cli("resize", "data", "2GiB", expect=3)
    assert "the request for 2GiB stands" in cli("apply", file(), expect=3).stderr
    cli("unmount", "data")
    assert driver.sizes["data"] == 2 * GIB


def test_a_change_that_would_leave_a_volume_unmountable_is_refused(cli, driver, data, file):
    driver.scripts["ValidateVolumeCapabilities"] = lambda _: pb.ValidateVolumeCapabilitiesResponse(message="holds ext4")
    assert "holds ext4" in cli("apply", file(more='mount_options { fs_type = "xfs" }'), expect=1).stderr
    assert "unchanged" in cli("apply", file()).stdout


def test_a_name_whose_disk_was_kept_is_told_how_to_get_it_back(cli, driver, file):
    driver.scripts["CreateVolume"] = failing(Code.ALREADY_EXISTS)
    assert "external_id" in cli("apply", file(), expect=1).stderr


def test_a_refused_creation_has_its_own_cause_in_json(cli, driver, file):
    driver.scripts["CreateVolume"] = failing(Code.OUT_OF_RANGE, when=lambda request: request.name == "data")
    refused, _ = json.loads(cli("apply", file(), file("other"), "-o", "json", expect=1).stdout)
    assert (refused["state"], refused["cause"], refused["action"]) == ("failed", "not-created", "failed")
