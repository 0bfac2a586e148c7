import contextlib
import itertools
import json
import os
import sqlite3
import time

import pytest

from tests.autoscale.service import Service
from tests.support.host import run_here, write_volume_file
from tests.support.scripted_driver import EXPAND, ScriptedDriver, failing
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, MIB
from volgrow.csi import csi_pb2

STATISTICS = "NodeGetVolumeStats"


@pytest.fixture
def driver(state_dir):
    """A driver whose volumes are always 95% full."""
    with ScriptedDriver() as scripted:

        def nearly_full(request):
            total = scripted.sizes[request.volume_id]
            figures = {"unit": "BYTES", "total": total, "available": total // 20, "used": total - total // 20}
            return csi_pb2.NodeGetVolumeStatsResponse(usage=[figures])

        scripted.node.add("GET_VOLUME_STATS")
        scripted.scripts[STATISTICS] = nearly_full
        run_here("plugin", "add", "scripted", scripted.endpoint)
        yield scripted


@pytest.fixture
def mounted(driver, short_tmp):
    def make(name="data", limit="100GiB"):
        run_here("apply", write_volume_file(short_tmp, name, "10GiB", capacity_max=limit))
        run_here("mount", name, short_tmp / name)

    return make


def once(*arguments, expect=0):
    return run_here("autoscale", "--once", "-o", "json", *arguments, expect=expect)


def test_a_volume_grows_by_the_flags_up_to_its_capacity_max(driver, mounted):
    mounted(limit="16GiB")
    assert once("--threshold", "4%").only["action"] == "unchanged"
    assert once("--dry-run").only["action"] == "would-grow" and not driver.requests(EXPAND)
    grown = [once("--step", "4GiB").only for _ in range(3)]
    assert [(each["action"], each["capacity_bytes"] / GIB, each["cause"]) for each in grown] == [
        ("grown", 14, None),
        ("grown", 16, None),
        ("unchanged", 16, "limit-reached"),
    ]


def test_a_limit_between_two_mebibytes_is_not_passed_by_the_drivers_rounding(driver, mounted):
    driver.unit_bytes = MIB
    mounted(limit="11GB")
    assert 11e9 - MIB < once().only["capacity_bytes"] <= 11e9
    assert once().only["cause"] == "limit-reached"


def test_a_volume_without_capacity_max_never_grows(driver, mounted):
    mounted(limit=None)
    assert "capacity_max" in once().stderr and "capacity_max" in once("data", expect=1).stderr
    assert not driver.requests(EXPAND)


def test_the_budget_survives_a_restart_and_counts_a_resize_by_hand(driver, mounted):
    mounted()
    run_here("resize", "data", "20GiB")
    assert once("--budget", "2/24h").only["action"] == "grown"
    assert once("--budget", "2/24h").only["cause"] == "budget-spent" and len(driver.requests(EXPAND)) == 2


def test_a_volume_without_statistics_holds_up_no_other(driver, mounted):
    mounted("broken")
    mounted("sound")
    working, broken = driver.scripts[STATISTICS], failing(Code.INTERNAL, "no figures")
    driver.scripts[STATISTICS] = lambda request: (broken if request.volume_id == "broken" else working)(request)
    ran = once()
    assert [found["action"] for found in json.loads(ran.stdout)] == ["unchanged", "grown"]
    assert "no figures" in ran.stderr and "no figures" in once("broken", expect=4).stderr


def test_a_refused_size_is_neither_repeated_nor_added_to(driver, mounted):
    mounted()
    driver.scripts[EXPAND] = failing(Code.OUT_OF_RANGE)
    assert once(expect=1).only["action"] == "failed"
    assert once(expect=1).only["cause"] == "size-over-limit" and len(driver.requests(EXPAND)) == 1


def test_a_total_that_drifts_gets_no_second_step_however_small_the_first(driver, mounted):
    mounted()
    totals = itertools.count(10 * GIB, 4096)

    def drifting(_):
        total = next(totals)
        figures = {"unit": "BYTES", "total": total, "available": MIB, "used": total - MIB}
        return csi_pb2.NodeGetVolumeStatsResponse(usage=[figures])

    driver.scripts[STATISTICS] = drifting
    assert [once("--max-step", "1%").only["action"] for _ in range(3)] == ["grown", "unchanged", "unchanged"]


def test_its_own_step_that_did_not_fit_is_tried_again_and_a_persons_is_not(driver, mounted):
    mounted("ours")
    mounted("typo")
    working = driver.scripts.get(EXPAND)
    driver.scripts[EXPAND] = failing(Code.OUT_OF_RANGE, "not enough space in /images for 11GiB")
    run_here("resize", "typo", "90GiB", expect=1)
    assert [each["cause"] for each in json.loads(once(expect=1).stdout)] == ["backend-full"] * 2
    driver.scripts[EXPAND] = working
    found = json.loads(once("--budget", "1/6h", expect=1).stdout)
    assert [(each["action"], each["capacity_bytes"] // GIB) for each in found] == [("grown", 11), ("unchanged", 10)]


def test_a_damaged_record_is_named_and_stops_no_other_volume(driver, mounted, state_dir):
    mounted("damaged")
    mounted("sound")
    with contextlib.closing(sqlite3.connect(state_dir / "volgrow.db")) as database, database:
        database.execute("UPDATE volumes SET record = substr(record, 1, 40) WHERE id = 'damaged'")
    ran = once(expect=1)
    assert [(each["cause"], each["action"]) for each in json.loads(ran.stdout)] == [
        ("record-damaged", "unchanged"),
        (None, "grown"),
    ]
    assert "no-policy" not in ran.stderr and "record-damaged" in once("damaged", expect=1).stderr


def test_an_interrupted_resize_is_finished_at_its_own_size(driver, mounted):
    mounted()
    driver.scripts[EXPAND] = failing(Code.UNAVAILABLE, times=1)
    run_here("resize", "data", "30GiB", "--no-wait", expect=3)
    found = once().only
    assert (found["action"], found["capacity_bytes"]) == ("grown", 30 * GIB)


def test_a_driver_that_grows_nothing_is_not_asked_again(driver, mounted):
    mounted()
    figures = {"unit": "BYTES", "total": 10 * GIB, "available": MIB, "used": 10 * GIB - MIB}
    driver.scripts[STATISTICS] = lambda _: csi_pb2.NodeGetVolumeStatsResponse(usage=[figures])
    assert [once("--step", "50%", expect=None).only["action"] for _ in range(2)] == ["grown", "unchanged"]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["sts/db"], 2, "a StatefulSet's annotations"),
        (["--threshold", "10"], 2, "--threshold: '10' means 10 bytes"),
        (["--budget", "daily"], 2, "--budget: 'daily' is not a budget"),
        (["--interval", "0s"], 2, "--interval: 0s is out of range"),
        (["--prometheus-url", "http://127.0.0.1:1"], 2, "is for a live Kubernetes"),
        (["--http-endpoint", "127.0.0.1:0"], 2, "are for a service"),
        (["absent"], 1, "absent"),
    ],
)
def test_what_cannot_be_done_is_refused_in_plain_words(state_dir, arguments, code, words):
    assert words in once(*arguments, expect=code).stderr


@pytest.mark.root
def test_a_steady_writer_never_runs_out_while_its_xfs_grows_to_the_limit(state_dir, short_tmp, start):
    xfs = 'mount_options {\n  fs_type = "xfs"\n}'
    run_here(
        "apply", write_volume_file(short_tmp, size="320MiB", plugin="volgrow-loop", capacity_max="640MiB", more=xfs)
    )
    run_here("mount", "data", short_tmp / "mnt")
    try:
        service = Service(start, "--max-step", "96MiB")
        service.wait_for_passes(1)
        with (short_tmp / "mnt/log").open("wb", buffering=0) as log:
            for written_mib in range(0, 480, 4):  # 40 MiB/s: this sleep is the workload's pace
                os.posix_fallocate(log.fileno(), written_mib * MIB, 4 * MIB)
                log.write(b"line" * 1024)
                time.sleep(0.1)
        service.wait_for_metric("blocked", problem="limit-reached")
        assert service.metric("growths_total") >= 4 and service.program.stop() == 0
        status = run_here("status", "data", "-o", "json").only
        assert status["capacity_bytes"] == 640 * MIB and status["used_bytes"] > 480 * MIB
    finally:
        run_here("unmount", "data")
