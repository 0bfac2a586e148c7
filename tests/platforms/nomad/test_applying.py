"""`volgrow apply --nomad` against a real Nomad."""

import pytest

from tests.support.scripted_driver import EXPAND, failing
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB

pytestmark = pytest.mark.root

ZONE = {"required": [{"topology": [{"segments": {"zone": "north"}}]}]}


def test_it_says_whether_it_created_grew_updated_or_left_a_volume(agent, driver, new_volume):
    volume = new_volume(id="db[0] 50%?", parameters={"tier": "fast"}, topology_request=ZONE)
    assert volume.apply("--dry-run").report["action"] == "would-create" and not driver.requests("CreateVolume")
    assert volume.apply().report["action"] == "created"
    assert dict(driver.requests("CreateVolume")[0].parameters) == {"tier": "fast"}
    assert volume.apply().report["action"] == "unchanged"
    grown = volume.edit(capacity_min="2GiB").apply("--no-secrets").report
    assert (grown["action"], grown["target"], grown["capacity_bytes"]) == ("grown", "nomad/db[0] 50%?", 2 * GIB)
    lowered = volume.edit(capacity_min="1GiB").apply("--no-secrets")
    assert (lowered.report["action"], lowered.report["capacity_bytes"]) == ("updated", 2 * GIB)
    assert "less than the 2GiB that exists" in lowered.stderr
    assert driver.asked == [2 * GIB]


def test_a_file_without_secrets_or_flags_erases_neither(agent, existing):
    volume = existing(secrets={"key": "value"}, mount_options={"mount_flags": ["noatime"]})
    before = agent.volume(volume.id)["ModifyIndex"]
    assert volume.edit(secrets=None).apply().report["action"] == "unchanged"
    assert "--no-secrets" in volume.edit(capacity_min="2GiB").apply(expect=1).stderr
    assert "has mount flags" in volume.edit(mount_options=None).apply("--no-secrets", expect=1).stderr
    assert agent.volume(volume.id)["ModifyIndex"] == before


def test_a_rotated_secret_is_stored_and_the_drivers_context_is_kept(agent, driver, existing):
    driver.scripts["CreateVolume"] = lambda request: _with_context(driver.handle(request))
    volume = existing(secrets={"key": "old"}, context={"from": "file"})
    volume.edit(secrets={"key": "new"}).apply()
    agent.start_user(volume.id)
    [publish] = driver.requests("NodePublishVolume")
    assert (dict(publish.secrets), dict(publish.volume_context)) == ({"key": "new"}, {"from": "driver"})


def _with_context(reply):
    reply.volume.volume_context["from"] = "driver"
    return reply


def test_a_registered_disk_gets_its_real_size_and_then_the_size_in_its_file(agent, driver, new_volume):
    driver.sizes |= {"large": 3 * GIB, "small": GIB}
    large, small = (new_volume(external_id=disk, capacity_min="2GiB") for disk in ("large", "small"))
    assert [volume.apply().report["action"] for volume in (large, small)] == ["registered"] * 2
    assert [agent.volume(volume.id)["Capacity"] for volume in (large, small)] == [3 * GIB, 2 * GIB]
    assert driver.asked == [2 * GIB]


def test_a_volume_that_nomad_registered_without_a_size_is_measured_before_it_is_grown(driver, existing):
    driver.sizes["by-hand"] = 2 * GIB
    volume = existing(external_id="by-hand", capacity_min="3GiB")
    assert (volume.status(expect=1)["cause"], driver.asked) == ("request-not-met", [])
    lowered = volume.edit(capacity_min="1GiB").apply("--no-secrets").report
    assert (lowered["action"], lowered["capacity_bytes"], driver.asked) == ("updated", 2 * GIB, [2 * GIB])
    assert volume.edit(capacity_min="3GiB").apply("--no-secrets").report["action"] == "grown"


def test_every_file_is_checked_before_any_is_applied(driver, existing, new_volume, volgrow):
    taken = existing()
    files = {
        "": new_volume(),
        "no namespace absent": new_volume(namespace="absent"),
        "no CSI plugin absent": new_volume(plugin_id="absent"),
        "needs a name": new_volume(name=None),
        "would share a disk": new_volume(name=taken.id),
        "could not read back": new_volume(id="a/create"),
        "its name is": existing().edit(name="other"),
        "parameters cannot change": existing().edit(parameters={"tier": "slow"}),
        "topology_request cannot change": existing().edit(topology_request=ZONE),
        "shrink-refused": existing().edit(capacity_min=None, capacity_max="512MiB"),
    }
    driver.calls.clear()
    errors = volgrow("apply", "--nomad", "--no-secrets", *(file.path for file in files.values()), expect=1).stderr
    assert [words for words in files if words not in errors] == []
    assert not driver.requests("CreateVolume") and not driver.requests(EXPAND)


def test_a_failed_creation_shows_the_drivers_words_without_the_secret(driver, new_volume):
    driver.scripts["CreateVolume"] = failing(Code.PERMISSION_DENIED, "key hunter22 is wrong")
    [_choice, line] = new_volume(secrets={"key": "hunter22"}).apply(expect=1).stderr.splitlines()
    assert "key [REDACTED] is wrong" in line and "error occurred" not in line
