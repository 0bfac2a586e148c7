"""What `status` and `explain` say about a stack."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tests.platforms.disks.cause_examples import view_of
from tests.platforms.disks.stacks import btrfs, disk, ext4, luks, lv, mirror, partition, pv, thin
from volgrow.core.sizes import GIB, MIB
from volgrow.core.view import Usage
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.refusals import refusal
from volgrow.platforms.disks.layers.swap import SwapArea

FULL = Usage(GIB, GIB, 0, datetime.now(UTC))


@pytest.mark.parametrize(
    ("stack", "advice"),
    [
        (ext4(partition(disk(GIB + 2 * MIB))), "Enlarge /dev/vda (now 1026MiB)"),
        (ext4(lv(pv(disk(GIB)), pv(disk(GIB, "/dev/vdb")))), "/dev/vda (now 1GiB) or /dev/vdb"),
        (ext4(mirror(disk(GIB), disk(GIB, "/dev/vdb"))), "/dev/vda (now 1GiB) and /dev/vdb"),
        (ext4(partition(disk(2 * GIB + 2 * MIB), (1, MIB, GIB), (2, GIB + MIB, GIB))), "would not help"),
        (ext4(thin()), "volgrow resize /data 2GiB"),
        (ext4(thin(size_bytes=2 * GIB, data_percent=89.9)), "Enlarge /dev/vda"),
        (btrfs("raid1", disk(GIB), disk(GIB, "/dev/vdb")), "/dev/vda (now 1GiB) and /dev/vdb"),
        (ext4(lv(pv(disk(GIB)), pv(disk(GIB, "/dev/vdb")), stripes=2)), "/dev/vda (now 1GiB) and /dev/vdb"),
    ],
)
def test_a_full_filesystem_is_told_where_room_can_come_from(stack, advice):
    report = diagnose(view_of(stack, usage=FULL))
    assert report.cause == "filesystem-full" and advice in report.findings[0].remedy


def test_the_lowest_layer_with_room_is_named_and_the_path_survives_a_shell():
    stack = ext4(lv(pv(luks(partition(disk(3 * GIB), (1, MIB, 2 * GIB)), GIB), free_bytes=8 * MIB)))
    report = diagnose(replace(view_of(stack, usage=FULL), name="/my $data"))
    first, second = report.findings
    assert (report.cause, first.cause, second.cause) == ("disk-not-claimed", "disk-not-claimed", "filesystem-full")
    assert first.evidence[0] == "partition /dev/vda1 has 2GiB, and could take 1022MiB more"
    assert "  volgrow resize '/my $data' max\n" in first.remedy


def test_a_mirror_with_one_larger_disk_is_told_to_enlarge_the_other():
    report = diagnose(view_of(ext4(mirror(disk(2 * GIB), disk(GIB, "/dev/vdb"))), usage=FULL))
    assert [finding.remedy.splitlines()[0] for finding in report.findings] == [
        "Enlarge /dev/vdb (now 1GiB) at the provider or hypervisor, then:"
    ] * 2


def test_the_command_keeps_an_lv_off_a_disk_that_it_does_not_depend_on():
    other = pv(disk(2 * GIB, "/dev/vdb"), is_used=False)
    assert "max --same-disks" in diagnose(view_of(ext4(lv(pv(disk(2 * GIB)), other)))).findings[0].remedy
    assert "asks first" in diagnose(view_of(ext4(lv(pv(disk(GIB)), other)))).findings[0].remedy


@pytest.mark.parametrize(("gib", "first_words"), [(2, "Enlarge /dev/vda"), (4, "Move the swap")])
def test_a_partition_with_swap_behind_it_is_told_to_move_that(gib, first_words):
    entries = ((1, MIB, GIB), (2, GIB + MIB, GIB))
    stack = ext4(partition(disk(gib * GIB + 2 * MIB), *entries, swap=SwapArea(number=2, path="/dev/vda2")))
    for cause in ("partition-not-last", "disk-too-small"):
        remedy = str(refusal(cause, view_of(stack), "it has too little")).splitlines()
        assert remedy[1].startswith(first_words) and remedy[2] == "  volgrow resize /data max --move-swap"
