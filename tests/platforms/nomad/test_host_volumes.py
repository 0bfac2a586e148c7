"""Dynamic host volumes, on a real Nomad with the plugin in host_plugin.sh."""

import json

import pytest

from tests.platforms.nomad.conftest import paste
from tests.support.waiting import wait_for
from volgrow.core.sizes import MIB

pytestmark = pytest.mark.root

POLICY = 'namespace "default" { capabilities = ["host-volume-read", "host-volume-create"] }'


@pytest.fixture
def host_volume(new_volume):
    def make(**fields):
        sizes = {"capacity_min": "64MiB", "capacity_max": "1GiB"}
        return new_volume(**{"type": "host", "id": None, "plugin_id": "sized", **sizes} | fields)

    return make


def record(agent, volume):
    [stub] = [stub for stub in agent.api("volumes?type=host") if stub["Name"] == volume.id]
    return agent.api(f"volume/host/{stub['ID']}")


def sizes_sent(agent, volume):
    lines = (agent.folder / "host-plugin.log").read_text().splitlines()
    return [int(line.split()[1]) // MIB for line in lines if line.startswith(f"{volume.id} ")]


def test_one_is_created_found_by_name_or_id_and_grown_with_the_least_policy(agent, host_volume, volgrow):
    volume, env = host_volume(parameters={"pool": "fast"}), {"NOMAD_TOKEN": agent.token("host-volumes", POLICY)}
    assert volume.apply("--dry-run", env=env).report["action"] == "would-create"
    created = volume.apply(env=env).report
    assert (created["action"], created["state"], created["capacity_bytes"]) == ("created", "ready", 64 * MIB)
    assert volume.apply(env=env).report["action"] == "unchanged"
    assert volume.resize("+32MiB", env=env).report["action"] == "grown"
    by_id = f"nomad/{record(agent, volume)['ID']}"
    assert volume.run("resize", by_id, "128MiB", env=env).report["target"] == by_id
    assert volume.edit(capacity_min="192MiB").apply(env=env).report["action"] == "grown"
    listed = json.loads(volgrow("status", "nomad", "-o", "json", env=env, expect=None).stdout)
    assert [one["capacity_bytes"] for one in listed if one["target"] == volume.target] == [192 * MIB]
    assert sizes_sent(agent, volume) == [64, 96, 128, 192]
    assert record(agent, volume)["Parameters"] == {"pool": "fast"}


def test_no_smaller_size_reaches_the_plugin_and_nothing_that_a_file_omits_is_erased(agent, host_volume):
    modes = {"access_mode": "single-node-multi-writer", "attachment_mode": "file-system"}
    volume = host_volume(capacity_min="96MiB", parameters={"pool": "fast"}, capability=modes)
    volume.apply()
    before = record(agent, volume)
    assert "shrink-refused" in volume.resize("32MiB", expect=1).stderr
    assert "never shrinks" in volume.edit(capacity_min="32MiB", capability=None, parameters=None).apply().stderr
    assert "shrink-refused" in volume.edit(capacity_max="48MiB").apply(expect=1).stderr
    assert "changes capacity_max from 1GiB to 2GiB" in volume.edit(capacity_max="2GiB").apply().stderr
    after = record(agent, volume)
    assert all(after[key] == before[key] for key in ("RequestedCapabilities", "Parameters", "CapacityBytes"))
    assert "'pool'" in volume.edit(capacity_min=None, capacity_max=None, parameters={"pool": "slow"}).apply().stderr
    assert "its plugin_id is 'sized'" in volume.edit(plugin_id="mkdir").apply(expect=1).stderr
    assert "its name is" in volume.edit(plugin_id=None, id=before["ID"], name="other").apply(expect=1).stderr
    assert sizes_sent(agent, volume) == [96, 96, 96]


def test_one_in_use_is_refused_with_a_command_that_grows_its_filesystem_later(agent, host_volume):
    volume = host_volume(capacity_min="320MiB", capacity_max=None, parameters={"acts": "xfs"})
    assert "same size is sent for both" in volume.apply().stderr
    agent.start_user(volume.id, kind="host")
    assert wait_for(lambda: volume.status()["filesystem_bytes"]) == 256 * MIB
    refused = volume.resize("400MiB", "--spec", volume.path, "--dry-run", expect=1).stderr
    assert "(host-volume-in-use)" in refused and f"user-of-{volume.id}" in refused
    reapply = volume.edit(capacity_min="480MiB").apply(expect=1).stderr
    assert "dynamic host volume" in volume.run("autoscale", volume.target, "--once", expect=1).stderr
    agent.api(f"job/user-of-{volume.id}", method="DELETE")
    wait_for(lambda: not record(agent, volume).get("Allocations"))
    paste(refused)
    assert volume.status()["filesystem_bytes"] == 336 * MIB
    paste(reapply)
    assert volume.status()["filesystem_bytes"] == 416 * MIB


def test_a_plugin_that_ignores_sizes_or_fails_is_never_said_to_have_grown_anything(agent, host_volume):
    plain = host_volume(plugin_id="mkdir")
    assert plain.apply().report["action"] == "created"
    assert [finding["cause"] for finding in plain.explain(expect=0)["findings"]] == ["size-ignored"]
    assert "mkdir ignores sizes" in plain.resize("128MiB", "--allow-large", expect=1).stderr
    assert plain.edit(capacity_min="128MiB").apply().report["action"] == "updated"

    sizeless = host_volume(capacity_min=None, capacity_max=None, parameters={"acts": "sizeless"})
    stuck = host_volume(parameters={"acts": "stuck"})
    for volume in (sizeless, stuck):
        volume.apply()
    assert "reported no size (size-ignored)" in sizeless.resize("128MiB", "--allow-large", expect=1).stderr
    assert stuck.resize("128MiB", expect=1).report["cause"] == "request-not-met"
    assert "the pool is full" in host_volume(parameters={"acts": "broken"}).apply(expect=1).stderr


def test_a_folder_is_registered_and_stays_registered(agent, host_volume, tmp_path):
    [node] = agent.api("nodes")
    fields = {"plugin_id": None, "capacity_min": None, "capacity_max": None}
    volume = host_volume(**fields, node_id=node["ID"], host_path=str(tmp_path), capacity="1GiB")
    assert "registering the folder" in volume.apply().stderr
    assert volume.apply().report["action"] == "unchanged"
    assert volume.edit(parameters={"a": "b"}).apply().report["action"] == "updated"
    assert (record(agent, volume)["HostPath"], record(agent, volume)["CapacityBytes"]) == (str(tmp_path), 1024 * MIB)
    assert "no plugin to grow it" in volume.resize("2GiB", expect=1).stderr


def test_a_name_that_a_csi_volume_has_too_leads_to_that_one(agent, existing, host_volume):
    csi = existing()
    volume = host_volume(name=csi.id)
    target = volume.apply().report["target"]
    assert target == f"nomad/{record(agent, csi)['ID']}"
    assert csi.status()["capacity_bytes"] == 1024 * MIB


def test_without_nomad_the_file_is_refused_and_told_why(host_volume, volgrow):
    volume = host_volume()
    assert volume.id in volgrow("validate", volume.path).stdout
    assert "add --nomad" in volgrow("apply", volume.path, expect=2).stderr
