"""The size that `waste` suggests."""

import random
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.autoscale.test_policy import volume
from volgrow.autoscale.decision import Hold, decide
from volgrow.autoscale.samples import SampleHistory, observe
from volgrow.core.growth.budget import GrowthRecord
from volgrow.core.growth.policy import Amount, Policy
from volgrow.core.sizes import GIB, MIB, TIB
from volgrow.core.view import Usage
from volgrow.diagnosis.drivers import DiskType, all_drivers, disk_type
from volgrow.diagnosis.right_size import Demand, UsageHistory, basis_of, is_worth_moving, right_size

DAY = 86400
WEEKS = timedelta(days=14)


def ext4(size, used, files=10, **changes):
    """As mkfs.ext4 makes it: an inode for each 16 KiB, a journal, and 5% for root."""
    view, inodes = volume(), size // 16384
    filesystem = size - size // 60 - min(max(size // 128, 32 * MIB), GIB)
    usage = Usage(filesystem, used, filesystem - size // 20 - 16 * MIB - used, view.now, inodes, inodes - files, files)
    sizes = dict.fromkeys(("requested_bytes", "volume_bytes", "capacity_bytes"), size)
    return replace(view, **{"usage": usage} | sizes | changes)


def gib(view, *more, **options):
    return right_size(view, DiskType(), *more, **options) / GIB


def test_the_peak_and_ninety_days_of_growth_leave_30_percent_free():
    view = ext4(TIB, 10 * GIB)
    assert gib(view) == 16
    assert gib(view, UsageHistory(Demand(20 * GIB), span=WEEKS)) == 32
    assert gib(view, UsageHistory(Demand(20 * GIB, GIB / DAY), span=WEEKS)) == 171
    assert gib(view, UsageHistory(Demand(20 * GIB, -GIB / DAY), span=WEEKS)) == 32


def test_the_rate_of_the_last_hours_counts_for_a_day_unless_it_is_all_that_is_known():
    view = ext4(TIB, 10 * GIB)
    filling = replace(view, seconds_until_full=view.usage.available_bytes / (GIB / DAY))
    assert gib(filling, UsageHistory(Demand(10 * GIB), span=WEEKS)) == 18
    assert gib(filling, UsageHistory(Demand(10 * GIB))) > 150
    assert basis_of(filling, UsageHistory()) == "too little history for a trend: a peak of 10GiB, growing by 1GiB a day"


def test_many_small_files_need_a_disk_for_their_inodes():
    view = ext4(100 * GIB, GIB, files=2_000_000)
    assert gib(view) == 44 and "2,000,000 inodes" in basis_of(view, None)
    assert gib(view, UsageHistory(inodes=Demand(3_000_000), span=WEEKS)) == 66
    dense = replace(view, usage=replace(view.usage, inodes=50_000_000, inodes_free=48_000_000))
    assert (gib(dense), gib(dense, fs_type="xfs")) == (44, 6)


@pytest.mark.parametrize(
    "changes",
    [{"usage": None}, {"is_block": True}, {"usage": ext4(TIB, GIB).usage}, {"usage": Usage(GIB, 0, 0, volume().now)}],
    ids=["unmeasured", "block", "share", "figures left out"],
)
def test_a_volume_without_figures_of_its_own_gets_no_size(changes):
    assert right_size(ext4(100 * GIB, GIB, **changes), DiskType()) is None


def test_a_suggestion_has_room_and_is_neither_grown_back_nor_shrunk_again():
    chance, moved = random.Random(1), 0
    for _ in range(500):
        size = int(2 ** chance.uniform(1, 13)) * GIB
        used, files = int(size * chance.random() ** 4 * 0.8), int(size / 16384 * chance.random() ** 6)
        policy = Policy(
            limit_bytes=64 * TIB,
            min_size_bytes=chance.choice((0, 0, size // 3)),
            threshold=chance.choice((Amount(percent=chance.uniform(1, 99)), Amount(fixed=size // 5))),
            inodes_threshold=Amount(percent=chance.uniform(0, 70)),
        )
        suggested = right_size(ext4(size, used, files), DiskType(), policy=policy)
        if is_worth_moving(size, suggested):
            moved, after, history = moved + 1, ext4(suggested, used, files), SampleHistory()
            history = observe(history, after, GrowthRecord())
            assert after.usage.used_share <= 0.7 and files <= after.usage.inodes * 0.7
            verdict = decide(policy, after, history, GrowthRecord(), timedelta(minutes=1))
            assert isinstance(verdict, Hold) and verdict.why == "enough-room"
            assert not is_worth_moving(suggested, right_size(after, DiskType(), policy=policy))
    assert moved > 100


@pytest.mark.parametrize(("present", "size", "is_worth"), [(2, 1, True), (1.5, 1, False), (100, 81, False)])
def test_a_small_gain_is_not_worth_a_restart(present, size, is_worth):
    assert is_worth_moving(int(present * GIB), size * GIB) is is_worth


@pytest.mark.parametrize(
    ("driver", "parameters", "needed", "size", "is_slower"),
    [
        ("unknown.example.com", {}, 0.1, 1, False),
        ("ebs.csi.aws.com", {}, 2.5, 3, False),
        ("ebs.csi.aws.com", {"type": "gp3", "iopsPerGB": "50"}, 2, 2, True),
        ("kubernetes.io/aws-ebs", {"type": "gp2"}, 2, 2, True),
        ("ebs.csi.aws.com", {"Type": "ST1"}, 2, 125, True),
        ("csi.hetzner.cloud", {}, 2, 10, False),
        ("file.csi.azure.com", {"skuName": "Premium_LRS"}, 2, 100, True),
        ("file.csi.azure.com", {"skuName": "PremiumV2_LRS"}, 2, 32, True),
        ("pd.csi.storage.gke.io", {"replication-type": "regional-pd"}, 2, 200, True),
        ("fsx.csi.aws.com", {"deploymentType": "PERSISTENT_2"}, 1201, 2400, True),
        ("csi-vxflexos.dellemc.com", {}, 9, 16, False),
    ],
)
def test_a_size_is_one_that_the_driver_would_make(driver, parameters, needed, size, is_slower):
    disk = disk_type(driver, parameters)
    assert (disk.size_for(int(needed * GIB)), bool(disk.slower)) == (size * GIB, is_slower)


def test_each_disk_type_names_its_source_and_can_be_matched():
    for disk in (disk for facts in all_drivers() for disk in facts.disks):
        assert disk.source and str(disk.when) == str(disk.when).lower() and disk.size_for(1) <= disk.size_for(20 * TIB)
