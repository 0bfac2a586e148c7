import asyncio
import json
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support.programs import VOLGROW
from tests.support.scripted_driver import EXPAND, NODE_EXPAND, Abort, answering, failing
from tests.support.waiting import wait_for
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, MIB
from volgrow.platforms.host.locks import Locks

pytestmark = pytest.mark.usefixtures("data")


def resized(cli, size, *flags, expect=0):
    return cli("resize", "data", size, *flags, "-o", "json", expect=expect).only


def seen(cli, *fields):
    found = cli("status", "data", "-o", "json", expect=None).only
    return tuple(found[field] for field in fields)


@pytest.mark.parametrize(("size", "expected"), [("2Gi", 2 * GIB), ("+5G", GIB + 5 * 10**9), ("+25%", 1280 * MIB)])
def test_sizes_may_be_absolute_or_added(cli, size, expected):
    assert resized(cli, size)["capacity_bytes"] == expected


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["data", "20"], 2, "needs a unit"),
        (["data", "512MiB"], 1, "shrink-refused"),
        (["data", "11GiB", "--yes"], 2, "--allow-large"),
        (["absent", "2GiB"], 1, "there is no volume 'absent'"),
        (["host", "2GiB"], 2, "--all"),
        (["host", "2GiB", "-l", "app=db"], 2, "Kubernetes cluster"),
        (["data", "2GiB", "--timeout", "10"], 2, "10"),
    ],
)
def test_a_bad_request_changes_nothing(cli, driver, arguments, code, words):
    assert words in cli("resize", *arguments, expect=code).stderr
    assert not driver.asked and seen(cli, "requested_bytes") == (GIB,)


def test_capacity_max_bounds_a_resize(cli, driver, file):
    cli("apply", file(capacity_max="2GiB"))
    assert "above its capacity_max of 2GiB" in cli("resize", "data", "3GiB", expect=1).stderr
    assert resized(cli, "2GiB")["state"] == "ready"


def test_several_volumes_need_a_yes(cli, driver, file):
    cli("apply", file("other"))
    assert "2 volumes will grow" in cli("resize", "host", "2GiB", "--all", expect=2).stderr
    cli("resize", "host", "2GiB", "--all", "--yes")
    assert driver.sizes == {"data": 2 * GIB, "other": 2 * GIB}


def test_repeating_a_request_that_was_rounded_up_is_no_shrink(cli, driver):
    driver.unit_bytes = 4 * GIB
    assert resized(cli, "2GiB")["capacity_bytes"] == 4 * GIB
    assert resized(cli, "2GiB")["action"] == "unchanged"


def test_a_refused_size_can_be_lowered(cli, driver):
    too_large = lambda request: request.capacity_range.required_bytes > 5 * GIB  # noqa: E731
    driver.scripts[EXPAND] = failing(Code.OUT_OF_RANGE, "exceeds maximum allowed", when=too_large)
    assert resized(cli, "9GiB", expect=1)["cause"] == "size-over-limit"
    assert resized(cli, "3GiB")["capacity_bytes"] == 3 * GIB
    assert driver.asked == [9 * GIB, 3 * GIB]


@pytest.mark.parametrize("code", [Code.OUT_OF_RANGE, Code.INTERNAL])
def test_a_refused_size_can_be_withdrawn(cli, driver, code):
    driver.scripts[EXPAND] = failing(code)
    resized(cli, "9GiB", expect=1)
    assert resized(cli, "1GiB")["action"] == "withdrawn"
    assert seen(cli, "state", "requested_bytes") == ("ready", GIB) and driver.asked == [9 * GIB]


def test_only_resize_or_apply_retries_a_refused_size(cli, driver, mount_path):
    driver.scripts[EXPAND] = failing(Code.INTERNAL, times=1)
    resized(cli, "9GiB", expect=1)
    cli("mount", "data", mount_path)
    cli("unmount", "data")
    assert len(driver.asked) == 1
    assert resized(cli, "9GiB")["capacity_bytes"] == 9 * GIB


def test_a_size_stays_fixed_while_its_outcome_is_unknown(cli, driver, mount_path):
    cli("mount", "data", mount_path)
    driver.scripts[EXPAND] = failing(Code.DEADLINE_EXCEEDED, times=2)
    resized(cli, "9GiB", "--no-wait", expect=3)
    assert "cannot be undone" in cli("resize", "data", "2GiB").stderr
    assert driver.asked == [9 * GIB] * 3 and seen(cli, "capacity_bytes") == (9 * GIB,)


@pytest.mark.parametrize("lower", [GIB, 2 * GIB])
def test_a_lower_request_is_served_as_soon_as_the_larger_has_definitely_failed(cli, driver, mount_path, lower):
    cli("mount", "data", mount_path)
    driver.scripts[EXPAND] = failing(Code.DEADLINE_EXCEEDED)
    resized(cli, "9GiB", "--no-wait", expect=3)
    driver.scripts[EXPAND] = failing(Code.OUT_OF_RANGE, times=1)
    assert resized(cli, f"{lower}B")["capacity_bytes"] == lower


def test_a_larger_request_follows_one_whose_outcome_was_unknown(cli, driver):
    driver.node.remove("EXPAND_VOLUME")
    driver.scripts[EXPAND] = failing(Code.UNAVAILABLE, times=1)
    resized(cli, "2GiB", "--no-wait", expect=3)
    assert resized(cli, "3GiB")["capacity_bytes"] == 3 * GIB
    assert driver.asked == [2 * GIB, 2 * GIB, 3 * GIB]


def test_passing_faults_are_retried_with_progress_shown(cli, driver, mount_path):
    cli("mount", "data", mount_path)
    driver.scripts[EXPAND] = failing(Code.ABORTED, times=1)
    ran = cli("resize", "data", "2GiB")
    assert "slow, busy or unreachable" in ran.stderr and ran.stdout == "data: grown, 1GiB -> 2GiB\n"


def test_an_absent_driver_is_a_passing_fault_and_fixes_no_size(cli, driver):
    driver.stop()
    assert resized(cli, "9GiB", "--timeout", "300ms", expect=3)["cause"] == "backend-timeout"
    driver.start()
    assert resized(cli, "2GiB")["capacity_bytes"] == 2 * GIB
    assert driver.asked == [2 * GIB]


@pytest.mark.slow
def test_a_call_that_outlasts_the_timeout_is_resumed_by_the_next_command(cli, driver, mount_path):
    release = driver.hold(EXPAND)
    assert resized(cli, "2GiB", "--timeout", "500ms", expect=3)["cause"] == "interrupted"
    release.set()
    cli("mount", "data", mount_path)
    assert seen(cli, "state", "capacity_bytes") == ("ready", 2 * GIB)


def test_an_answer_of_zero_means_as_asked_and_a_short_one_is_a_fault(cli, driver):
    driver.scripts[EXPAND] = answering(0)
    assert resized(cli, "2GiB")["capacity_bytes"] == 2 * GIB
    driver.scripts[EXPAND] = answering(3)
    result = resized(cli, "3GiB", expect=1)
    assert (result["cause"], result["capacity_bytes"], result["volume_bytes"]) == (
        "bad-capacity-reply",
        2 * GIB,
        2 * GIB,
    )


def test_a_driver_that_cannot_expand_is_refused_up_front(cli, driver):
    driver.controller.remove("EXPAND_VOLUME")
    driver.node.remove("EXPAND_VOLUME")
    assert "cannot expand volumes" in cli("resize", "data", "2GiB", expect=1).stderr
    assert seen(cli, "state") == ("ready",)


def test_a_node_step_owed_while_unmounted_is_taken_at_the_next_mount(cli, driver, mount_path):
    driver.node_step = True
    assert resized(cli, "2GiB", expect=3)["cause"] == "waiting-for-pod"
    assert resized(cli, "+100%", expect=3)["requested_bytes"] == 2 * GIB
    driver.node_step = False  # as a driver says once the disk is large
    assert resized(cli, "3GiB", expect=3)["volume_bytes"] == 3 * GIB
    cli("mount", "data", mount_path)
    assert [request.capacity_range.required_bytes for request in driver.requests(NODE_EXPAND)] == [3 * GIB]
    assert seen(cli, "state", "capacity_bytes") == ("ready", 3 * GIB)


def test_a_lost_reply_does_not_lose_the_node_step(cli, driver, mount_path):
    def grow_and_lose_the_reply(request):
        driver.sizes["data"] = request.capacity_range.required_bytes
        driver.scripts.clear()
        raise Abort(Code.UNAVAILABLE)

    cli("mount", "data", mount_path)
    driver.scripts[EXPAND] = grow_and_lose_the_reply
    resized(cli, "2GiB")
    assert len(driver.requests(NODE_EXPAND)) == 1


def test_the_node_step_gets_paths_capability_and_secrets(cli, driver, file, mount_path):
    cli("apply", file(more='secrets { key = "luks" }\nmount_options { fs_type = "xfs", mount_flags = ["noatime"] }'))
    cli("mount", "data", mount_path)
    driver.node_step = True
    resized(cli, "2GiB")
    (request,) = driver.requests(NODE_EXPAND)
    assert (request.volume_path, request.staging_target_path) == (str(mount_path), next(iter(driver.staged)))
    assert (request.volume_capability.mount.fs_type, request.volume_capability.mount.mount_flags) == (
        "xfs",
        ["noatime"],
    )
    assert request.secrets == {"key": "luks"}


@pytest.mark.parametrize(("code", "cause"), [(Code.NOT_FOUND, "node-infeasible"), (Code.INTERNAL, "node-driver-error")])
def test_a_failed_node_step_is_no_success_and_can_be_repeated(cli, driver, mount_path, code, cause):
    cli("mount", "data", mount_path)
    driver.node_step, driver.scripts[NODE_EXPAND] = True, failing(code, times=1)
    result = resized(cli, "2GiB", expect=1)
    assert (result["cause"], result["volume_bytes"], result["capacity_bytes"]) == (cause, 2 * GIB, GIB)
    assert resized(cli, "2GiB")["capacity_bytes"] == 2 * GIB


def test_a_node_step_is_not_sent_to_a_node_without_one(cli, driver, mount_path):
    cli("mount", "data", mount_path)
    driver.node_step = True
    driver.node.remove("EXPAND_VOLUME")
    assert resized(cli, "2GiB", expect=1)["cause"] == "node-expansion-unsupported"
    assert not driver.requests(NODE_EXPAND)


def test_a_node_that_refuses_while_in_use_finishes_at_the_next_mount(cli, driver, mount_path):
    cli("mount", "data", mount_path)
    driver.node_step, driver.scripts[NODE_EXPAND] = (
        True,
        failing(Code.FAILED_PRECONDITION, "the volume is in use", times=1),
    )
    assert resized(cli, "2GiB", expect=3)["cause"] == "node-offline-only"
    cli("unmount", "data")
    cli("mount", "data", mount_path)
    assert seen(cli, "state", "capacity_bytes") == ("ready", 2 * GIB)


def test_an_offline_driver_is_not_called_until_the_volume_is_unmounted(cli, driver, mount_path):
    driver.plugin = {"CONTROLLER_SERVICE", "OFFLINE"}
    cli("mount", "data", mount_path)
    assert resized(cli, "9GiB", expect=3)["cause"] == "offline-only"
    assert resized(cli, "2GiB", expect=3)["cause"] == "offline-only"
    assert not driver.asked
    cli("unmount", "data")
    assert driver.asked == [2 * GIB] and seen(cli, "state") == ("ready",)


def test_a_controller_that_refuses_while_in_use_finishes_on_unmount(cli, driver, mount_path):
    cli("mount", "data", mount_path)
    driver.scripts[EXPAND] = failing(Code.FAILED_PRECONDITION, "the volume is in use", times=1)
    assert resized(cli, "2GiB", expect=3)["cause"] == "offline-only"
    assert cli("unmount", "data").stdout == "data: unmounted, 2GiB\n"


@pytest.mark.parametrize("lower", [GIB, 2 * GIB])
def test_a_node_only_driver_recovers_from_a_refused_size(cli, driver, mount_path, lower):
    driver.controller.remove("EXPAND_VOLUME")
    cli("mount", "data", mount_path)
    driver.scripts[NODE_EXPAND] = failing(Code.OUT_OF_RANGE, times=1)
    assert resized(cli, "9GiB", expect=1)["cause"] == "node-infeasible"
    result = resized(cli, f"{lower}B")
    assert result["volume_bytes"] == result["capacity_bytes"] == driver.sizes["data"] == lower
    assert not driver.asked


@pytest.mark.parametrize("code", [Code.OUT_OF_RANGE, Code.INTERNAL])
def test_a_file_can_lower_a_size_that_a_node_only_driver_refused(cli, driver, file, mount_path, code):
    driver.controller.remove("EXPAND_VOLUME")
    cli("mount", "data", mount_path)
    driver.scripts[NODE_EXPAND] = failing(code, times=1)
    cli("apply", file(size="9GiB"), expect=1)
    assert cli("apply", file(size="2GiB")).stdout == "data: grown, 1GiB -> 2GiB\n"
    assert driver.sizes["data"] == 2 * GIB


def test_what_a_driver_echoes_reaches_no_output(cli, driver, file):
    secrets = 'secrets { key = "correct-horse" }\nmount_options { mount_flags = ["password=battery-staple"] }'
    cli("apply", file(more=secrets))
    driver.scripts[EXPAND] = failing(Code.INTERNAL, "bad correct-horse or battery-staple \x1b[2J")
    runs = [cli("resize", "data", "2GiB", expect=1), cli("explain", expect=1), cli("explain", "-o", "json", expect=1)]
    for said in (ran.stdout + ran.stderr for ran in runs):
        assert "bad [REDACTED] or [REDACTED]" in said and "\x1b" not in said


@pytest.mark.slow
def test_two_commands_at_once_never_overlap_their_calls(cli, driver, start):
    busy, overlaps = threading.Lock(), []
    release = threading.Event()

    def script(request):
        if not busy.acquire(blocking=False):
            overlaps.append(request)
            return
        release.wait(60)
        busy.release()

    driver.scripts[EXPAND] = script
    first = start(VOLGROW, "resize", "data", "2GiB")
    first.wait_for(lambda: driver.asked)
    assert seen(cli, "state") == ("growing",)
    second = start(VOLGROW, "resize", "data", "3GiB")
    second.wait_for(lambda: len(driver.requests("NodeGetCapabilities")) == 3)
    release.set()
    assert [program.process.wait(60) for program in (first, second)] == [0, 0]
    assert not overlaps and driver.asked == [2 * GIB, 3 * GIB]


@pytest.mark.slow
def test_ctrl_c_says_what_was_already_asked(driver, start):
    driver.hold(EXPAND)
    command = start(VOLGROW, "resize", "data", "2GiB", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(lambda: driver.asked)
    command.process.send_signal(signal.SIGINT)
    assert command.process.wait(60) == 3
    assert "data: 2GiB may already have been asked for" in command.log() and "Traceback" not in command.log()


@pytest.mark.parametrize("lower", [GIB, 2 * GIB])
@pytest.mark.parametrize("command", ["resize", "apply"])
def test_a_size_that_no_node_only_driver_was_sent_can_be_taken_back(cli, driver, file, mount_path, lower, command):
    driver.controller.remove("EXPAND_VOLUME")
    cli("apply", file(size="9GiB"), expect=3)
    correction = ["data", f"{lower}B"] if command == "resize" else [file(size=f"{lower}B")]
    action = cli(command, *correction, "-o", "json", expect=None).only["action"]
    assert action == ("withdrawn" if lower == GIB else "requested")
    cli("mount", "data", mount_path)
    assert seen(cli, "volume_bytes", "capacity_bytes") == (lower, lower) and driver.sizes["data"] == lower


def test_a_size_that_a_node_only_driver_may_have_made_stays_on_record(cli, driver, mount_path):
    def grow_and_lose_the_reply(request):
        driver.handle(request)
        driver.scripts.clear()
        raise Abort(Code.DEADLINE_EXCEEDED)

    driver.controller.remove("EXPAND_VOLUME")
    resized(cli, "4GiB", expect=3)
    driver.scripts[NODE_EXPAND] = grow_and_lose_the_reply
    cli("mount", "data", mount_path)
    cli("unmount", "data")
    resized(cli, "5GiB", "--no-wait", expect=None)
    resized(cli, "1GiB", "--no-wait", expect=None)
    assert seen(cli, "volume_bytes") == (driver.sizes["data"],) == (4 * GIB,)
    cli("mount", "data", mount_path)
    assert seen(cli, "state", "capacity_bytes") == ("ready", 4 * GIB)


@pytest.mark.parametrize("sizes", [["2GiB"], ["10GiB", "2GiB"]])
def test_a_file_corrected_while_its_node_only_driver_is_away_gets_the_lower_size(cli, driver, file, mount_path, sizes):
    driver.controller.remove("EXPAND_VOLUME")
    cli("apply", file(size="9GiB"), expect=3)
    driver.stop()
    for size in sizes:
        cli("apply", file(size=size), "--no-wait", expect=3)
    driver.start()
    cli("mount", "data", mount_path)
    assert seen(cli, "volume_bytes", "capacity_bytes") == (2 * GIB, 2 * GIB) and driver.sizes["data"] == 2 * GIB


def test_a_withdrawal_that_comes_too_late_is_not_called_withdrawn(cli, driver, mount_path):
    driver.node_step = True
    resized(cli, "2GiB", expect=3)
    assert resized(cli, "1GiB", expect=3)["action"] == "requested"
    cli("mount", "data", mount_path)
    driver.scripts[EXPAND] = failing(Code.DEADLINE_EXCEEDED, times=1)
    resized(cli, "3GiB", "--no-wait", expect=3)
    assert resized(cli, "2GiB")["action"] == "grown"


def test_volumes_that_another_command_holds_are_not_called_requested(cli, file, state_dir):
    cli("apply", file("other"))

    async def while_held():
        async with Locks(state_dir).exclusive("data"), Locks(state_dir).exclusive("other"):
            arguments = ("resize", "host", "2GiB", "--all", "--yes", "--timeout", "50ms", "-o", "json")
            return await asyncio.to_thread(cli, *arguments, expect=1)

    assert [each["action"] for each in json.loads(asyncio.run(while_held()).stdout)] == ["failed", "failed"]


def test_explain_does_not_call_a_disk_that_is_gone_ready(cli, driver):
    driver.controller.add("GET_VOLUME")
    resized(cli, "2GiB")
    del driver.sizes["data"]
    assert cli("explain", "data", "-o", "json", expect=1).only["cause"] == "volume-not-found"


@pytest.mark.slow
def test_a_log_that_cannot_be_written_stops_no_resize(driver):
    driver.scripts[EXPAND] = failing(Code.UNAVAILABLE, times=1)
    driver.node.remove("EXPAND_VOLUME")
    with Path("/dev/full").open("w") as full:
        subprocess.run([VOLGROW, "resize", "data", "2GiB"], stderr=full, stdout=subprocess.DEVNULL, check=True)
    assert driver.sizes["data"] == 2 * GIB
