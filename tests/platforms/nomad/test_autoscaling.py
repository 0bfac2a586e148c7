"""`volgrow autoscale nomad` and `volgrow monitor nomad`, with the policy and the job that we ship."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.platforms.nomad.conftest import commands_in
from tests.support.isolation import CHECKOUT
from tests.support.programs import VOLGROW, Program, free_port, run
from tests.support.scripted_driver import EXPAND, NODE_EXPAND, failing
from tests.support.waiting import wait_for
from volgrow.core.failures import Code
from volgrow.core.sizes import MIB

pytestmark = pytest.mark.root

JOB = CHECKOUT / "deploy/nomad/volgrow-autoscale.nomad.hcl"
POLICY = CHECKOUT / "deploy/nomad/volgrow-autoscale.policy.hcl"
ALWAYS_LOW = ("--threshold=99%", "--min-step=64MiB", "--max-step=64MiB")
WRITER = """
for n in $(busybox seq 110); do
  busybox dd if=/dev/zero of=/data/$n bs=1M count=4 conv=fsync 2>&1 | busybox grep -v -e records -e copied
  busybox sleep 0.25
done
busybox cat /data/* | busybox wc -c
"""


@pytest.fixture
def least(agent):
    return {"NOMAD_TOKEN": agent.token("autoscale", POLICY.read_text())}


@pytest.fixture
def mounted(agent, xfs_driver, existing):
    def start(**fields):
        volume = existing(**{"capacity_min": "320MiB", "capacity_max": "1GiB"} | fields)
        agent.start_user(volume.id)
        wait_for(lambda: volume.status()["filesystem_bytes"])
        return volume

    return start


def once(volume, *flags, **options):
    return volume.run("autoscale", volume.target, "--once", *ALWAYS_LOW, *flags, **options)


def test_under_the_shipped_job_a_steady_writer_never_runs_out_and_growth_stops_at_the_limit(
    agent, new_volume, tmp_path
):
    options = {"fs_type": "xfs", "mount_flags": ["noatime"]}
    volume = new_volume(plugin_id="volgrow-loop", capacity_min="320MiB", capacity_max="600MiB", mount_options=options)
    volume.edit(secrets={}).apply()
    allocation = agent.start_user(volume.id)
    agent.on_client("sh", "-c", f"chmod 777 {agent.data_dir}/client/csi/*/*/per-alloc/{allocation}/*/*")
    agent.nomad("acl", "policy", "apply", "-namespace=default", "-job=volgrow-autoscale", "volgrow-autoscale", POLICY)
    flags = [f"--spec={tmp_path}", "--interval=1s", "--max-step=80MiB"]
    variables = {"command": VOLGROW, "count": 2, "flags": json.dumps(flags)}
    agent.nomad("job", "run", "-detach", *(f"-var={name}={value}" for name, value in variables.items()), JOB)

    def logs():
        copies = [one["ID"] for one in agent.api("job/volgrow-autoscale/allocations")]
        return agent.on_client("sh", "-c", 'cat "$@" || true', "-", "/dev/null", *map(agent.task_log, copies))

    try:
        agent.wait_for(lambda: logs().count("Autoscaling") == 2, "both copies to start")
        written = agent.inside(allocation, "sh", "-c", WRITER.replace("busybox", "/bin/busybox"))
        assert written.split() == [str(440 * MIB)], logs()
        agent.wait_for(lambda: "limit-reached" in logs(), "the limit to be reported")
        assert agent.volume(volume.id)["Capacity"] == 600 * MIB
        steps = [
            line.partition("sizes=")[2].partition(" reason")[0] for line in logs().splitlines() if "sizes=" in line
        ]
        assert len(steps) == len(set(steps)) >= 4, steps
    finally:
        agent.api("job/volgrow-autoscale?purge=true", method="DELETE")
    agent.stop_user(volume.id)


def test_a_budget_outlives_the_process_and_two_copies_make_one_request(xfs_driver, mounted, least):
    volume = mounted(secrets={"key": "value"})
    flags = ("--spec", volume.path, "--budget=1/6h")
    assert once(volume, *flags, "--dry-run", env=least).report["action"] == "would-grow" and not xfs_driver.asked
    release = xfs_driver.hold(EXPAND)
    with ThreadPoolExecutor() as threads:
        copies = [threads.submit(once, volume, *flags, env=least, expect=None) for _ in range(2)]
        try:
            wait_for(lambda: xfs_driver.asked and any(copy.done() for copy in copies))
            assert once(volume, "--spec", volume.path, env=least, expect=3).report["cause"] == "request-unanswered"
        finally:
            release.set()
    assert sorted(copy.result().report["action"] for copy in copies) == ["grown", "unchanged"]
    assert once(volume, *flags, env=least).report["cause"] == "budget-spent"
    [request] = xfs_driver.requests(EXPAND)
    assert (request.capacity_range.required_bytes, dict(request.secrets)) == (384 * MIB, {"key": "value"})


def test_a_file_without_secrets_erases_none_and_a_write_keeps_everything_else(agent, xfs_driver, mounted, least):
    options = {"fs_type": "xfs", "mount_flags": ["noatime"]}
    volume = mounted(secrets={"key": "value"}, mount_options=options, parameters={"tier": "fast"})
    before = agent.volume(volume.id)

    def refusal(**changes):
        refused = once(volume.edit(**changes), "--spec", volume.path, env=least, expect=None)
        assert refused.returncode == 1 and not xfs_driver.asked
        return refused

    assert refusal(secrets=None).report["cause"] == "expand-secret-missing"
    assert "placeholder" in refusal(secrets={"key": ""}).stderr
    assert "it has mount flags" in refusal(secrets={}, mount_options=None).stderr
    volume.edit(mount_options=options, parameters=None)
    assert once(volume, "--spec", volume.path, env=least).report["action"] == "grown"
    [request] = xfs_driver.requests(EXPAND)
    assert not request.secrets and list(request.volume_capability.mount.mount_flags) == ["noatime"]
    after = agent.volume(volume.id)
    assert (after["Parameters"], after["Context"]) == ({"tier": "fast"}, before["Context"])


def test_a_failed_step_spends_no_budget_and_is_repeated_at_the_same_size(xfs_driver, mounted, least):
    volume, grow = mounted(), xfs_driver.scripts[NODE_EXPAND]
    flags = ("--no-secrets", "--budget=1/6h")
    xfs_driver.scripts[NODE_EXPAND] = failing(Code.INTERNAL)
    assert once(volume, *flags, env=least, expect=1).report["cause"] == "node-driver-error"
    xfs_driver.scripts[NODE_EXPAND] = grow
    larger = ("--min-step=200MiB", "--max-step=200MiB")
    assert once(volume, *flags, *larger, env=least).report["filesystem_bytes"] == 320 * MIB
    xfs_driver.scripts[NODE_EXPAND] = failing(Code.NOT_FOUND)
    for _ in range(2):
        assert once(volume, "--no-secrets", env=least, expect=1).report["cause"] == "filesystem-not-grown"
    assert xfs_driver.asked == [384 * MIB, 384 * MIB, 448 * MIB]


def test_a_missing_file_a_bad_file_or_a_damaged_variable_stops_only_its_own_volume(
    agent, xfs_driver, existing, new_volume, least, tmp_path
):
    source = new_volume()
    source.path.unlink()
    sizes = {"capacity_min": "320MiB", "capacity_max": "1GiB"}
    sound, fileless, template, damaged = (existing(id=f"{source.id}[{index}]", **sizes) for index in range(4))
    agent.start_user(source.id, count=4)
    wait_for(lambda: all(one["filesystem_bytes"] for one in json.loads(source.run("status", source.target).stdout)))
    fileless.path.unlink()
    sound.edit(secrets={})
    template.edit(secrets={"key": "${KEY}"})
    agent.api(f"var/volgrow/volumes/{source.id}~5b3~5d", {"Items": {"last_request": '{"at": 1e400'}})

    result = once(source, "--spec", tmp_path, env=least, expect=1)
    assert [report["action"] for report in json.loads(result.stdout)] == ["grown", *["unchanged"] * 3]
    assert [request.volume_id for request in xfs_driver.requests(EXPAND)] == [sound.id]
    assert "[1] in default: left alone: Nomad replaces" in result.stderr and "placeholder" in result.stderr
    [purge] = [command for command in commands_in(result.stderr) if command[0] == "nomad"]
    run(*purge)
    once(source, "--spec", tmp_path, "--no-secrets", "--budget=1/1h", env=least)
    assert {request.volume_id for request in xfs_driver.requests(EXPAND)[1:]} == {fileless.id, damaged.id}


def test_a_token_that_cannot_keep_budgets_or_see_use_is_told_at_once(agent, mounted, least, tmp_path):
    volume, rules = mounted(), POLICY.read_text()
    for name, weaker, words in (
        ("no-variables", rules.replace("volgrow/*", "other/*"), 'path "volgrow/*"'),
        ("no-nodes", rules.replace("node {", "agent {"), 'node { policy = "read" }'),
    ):
        assert words in once(volume, "--no-secrets", env={"NOMAD_TOKEN": agent.token(name, weaker)}, expect=4).stderr


def test_a_lock_on_its_variable_is_reported_and_does_not_stop_a_command(agent, xfs_driver, mounted, least):
    volume = mounted()
    volume.resize("+64MiB", "--no-secrets")
    path = f"var/volgrow/volumes/{volume.id}"
    agent.api(f"{path}?lock-acquire", {"Items": agent.api(path)["Items"], "Lock": {"TTL": "1h"}})
    assert "holds a lock" in once(volume, "--no-secrets", env=least, expect=1).stderr
    assert volume.resize("+64MiB", "--no-secrets").report["action"] == "grown"
    assert xfs_driver.asked == [384 * MIB, 448 * MIB]


def test_the_monitor_exports_a_volumes_state(mounted, least, tmp_path):
    volume, address = mounted(), f"127.0.0.1:{free_port()}"

    def exported():
        try:
            with urllib.request.urlopen(f"http://{address}/metrics") as reply:
                return [line for line in reply.read().decode().splitlines() if f'"{volume.id}"' in line]
        except OSError:
            return []

    with Program([VOLGROW, "monitor", "nomad", f"--http-endpoint={address}"], tmp_path / "log", env=least) as monitor:
        assert any('state="ready"' in line for line in monitor.wait_for(exported))
