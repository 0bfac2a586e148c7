"""When a volume counts as full, and the size that is offered for it."""

from dataclasses import replace

import pytest

from tests.diagnosis.examples import DIAGNOSED, READY, TOO_LARGE, ago, on_host, on_nomad, with_facts, with_free
from volgrow.core.sizes import GIB, MIB, TIB
from volgrow.core.view import Ceiling
from volgrow.diagnosis.diagnose import diagnose

FULL = DIAGNOSED["filesystem-full"]
HUGE = replace(READY, requested_bytes=TIB, volume_bytes=TIB, capacity_bytes=TIB)


@pytest.mark.parametrize("platform", [lambda view: view, on_host, on_nomad])
@pytest.mark.parametrize("cause", ["filesystem-full", "inodes-full", "filesystem-nearly-full"])
def test_a_full_volume_stays_ready_and_its_cause_names_the_trouble(cause, platform):
    report = diagnose(platform(DIAGNOSED[cause]))
    assert (report.state, report.cause, report.is_outage) == ("ready", cause, cause != "filesystem-nearly-full")


@pytest.mark.parametrize(
    ("view", "cause"),
    [
        (with_free(GIB), None),
        (with_free(2 * GIB, HUGE), "filesystem-nearly-full"),
        (with_free(0, inodes=100, inodes_free=0), "filesystem-full"),
        (with_free(0, used_bytes=0), None),  # the driver left the figures out
        (with_free(5 * GIB, inodes=0, inodes_free=0), None),  # btrfs
        (with_free(5 * GIB, inodes=100, inodes_free=0, inodes_used=0), None),
        (with_free(0, sampled_at=ago(days=2)), None),  # from before the last expansion
        (replace(FULL, expanded_at=None), "filesystem-full"),
        (replace(FULL, is_block=True), None),
        (replace(with_free(5 * GIB), seconds_until_full=7200), "filesystem-nearly-full"),
        (replace(with_free(5 * GIB), seconds_until_full=200000), None),
    ],
)
def test_only_believable_figures_make_a_volume_full(view, cause):
    assert diagnose(view).cause == cause


@pytest.mark.parametrize(
    ("changes", "ending"),
    [
        ({}, "volgrow resize pvc/data 15GiB -n shop"),
        ({"limit_bytes": 12 * GIB}, "volgrow resize pvc/data 12GiB -n shop"),
        ({"ceilings": (Ceiling(10500 * MIB + 7, "the quota"),)}, "volgrow resize pvc/data 10500MiB -n shop"),
        ({"ceilings": (Ceiling(10 * GIB, "the quota"),)}, "the quota allows 10GiB. Raise that, or free some space."),
    ],
)
def test_the_size_on_offer_would_be_granted(changes, ending):
    assert diagnose(replace(FULL, **changes)).findings[0].remedy.endswith(ending)


def test_a_stuck_resize_comes_first_and_no_second_size_is_offered():
    report = diagnose(with_free(0, TOO_LARGE))
    assert [finding.cause for finding in report.findings] == ["size-over-limit", "filesystem-full"]
    assert report.is_outage and "volgrow resize" not in report.findings[1].remedy


def test_a_small_ext4_is_offered_a_size_that_adds_inodes():
    small = replace(READY, requested_bytes=16 * MIB, volume_bytes=16 * MIB, capacity_bytes=16 * MIB)
    assert " 192MiB " in diagnose(with_free(8 * MIB, small, inodes=4096, inodes_free=0)).findings[0].remedy


def test_a_full_share_is_offered_no_resize_and_is_no_guide_to_a_size():
    share = replace(READY, usage=with_free(0, HUGE).usage)
    assert diagnose(share).findings[0].remedy.endswith("pvc/data 15GiB -n shop")
    assert not any("volgrow resize" in each.remedy for each in diagnose(with_facts(share, volume_type="nfs")).findings)


def test_figures_that_prometheus_scraped_from_the_kubelets_cache_do_not_undo_a_resize():
    sizes = dict.fromkeys(("requested_bytes", "allocated_bytes", "volume_bytes", "capacity_bytes"), 20 * GIB)
    grown = replace(with_free(0, may_lag=True), **sizes)
    assert diagnose(replace(grown, expanded_at=ago(seconds=40))).findings == ()
    assert diagnose(replace(grown, expanded_at=ago(minutes=10))).cause == "filesystem-not-grown"
