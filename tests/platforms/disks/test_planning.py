"""What is planned for a stack, and what is refused. No device is looked at."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.platforms.disks.stacks import btrfs, disk, ext4, luks, lv, mirror, partition, pv, thin
from volgrow.core.errors import Refused
from volgrow.core.sizes import GIB, MIB, TIB
from volgrow.platforms.disks.layers.swap import SwapArea
from volgrow.platforms.disks.layers.table import TableEntry
from volgrow.platforms.disks.planning import moving_swap, plan_growth, within_group
from volgrow.platforms.disks.stack import BlockLayer, Obstacle

ODD = Obstacle("layer-unsupported", "odd", is_local=True)
UNKNOWN = BlockLayer(kind="unknown", name="/dev/odd", size_bytes=GIB, fault=ODD)
SWAP_BEHIND = ((1, MIB, GIB), (2, GIB + MIB, GIB))


def tools(stack, size_bytes=None):
    return [step.command[0] for step in plan_growth(stack, size_bytes).steps]


def table_sizes(stack, size_bytes=None):
    """The size, in sectors, that each partition is given."""
    steps = plan_growth(stack, size_bytes).steps
    return {int(step.command[-2]): int(step.stdin.removeprefix(", ")) for step in steps if step.table_of}


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(
    st.sampled_from(["gpt", "dos"]),
    st.sampled_from([512, 4096]),
    st.lists(st.integers(2**14, 2**16) | st.integers(2**14, 2**31), min_size=3, max_size=3),
    st.integers(34, 5000),
    st.booleans(),
    st.none() | st.floats(0, 1),
)
def test_a_partition_never_shrinks_wraps_or_reaches_what_is_behind_it(label, sector, lengths, start, is_last, share):
    size, gap, rest = (length * sector for length in lengths)
    size, start = size // 4096 * 4096, start * sector
    entries = [(1, start, size), *([] if is_last else [(2, start + size + gap, MIB)])]
    whole = disk(start + size + gap + rest)
    stack = ext4(partition(whole, *entries, label=label, sector_bytes=sector))
    wanted = None if share is None else size + int((stack.reach_bytes - size) * share)

    new_size = table_sizes(stack, wanted).get(1, size // sector) * sector
    limit = whole.size_bytes - (0 if label == "dos" else 16384 + sector) if is_last else start + size + gap
    limit = min(limit, sector * 2**32) if label == "dos" else limit
    assert size <= new_size <= limit - start and new_size % 4096 == 0
    assert (wanted or limit - start) - new_size < 4 * MIB
    assert size <= plan_growth(stack, wanted).size_bytes <= new_size


@pytest.mark.parametrize(
    ("stack", "size_bytes", "cause"),
    [
        (ext4(disk(GIB)), GIB - 4096, "shrink-refused"),
        (ext4(disk(GIB)), 0, "shrink-refused"),
        (ext4(disk(2 * GIB), GIB), 2 * GIB + 1, "disk-too-small"),
        (ext4(partition(disk(4 * GIB), *SWAP_BEHIND)), None, "partition-not-last"),
        (ext4(partition(disk(4 * GIB), *SWAP_BEHIND)), 2 * GIB, "partition-not-last"),
        (ext4(lv(pv(partition(disk(4 * GIB), *SWAP_BEHIND)))), None, "partition-not-last"),
        (ext4(partition(disk(3 * TIB), label="dos")), 2 * TIB, "partition-table-limit"),
        (ext4(partition(disk(3 * TIB), (1, MIB, 2 * TIB - MIB), label="dos")), None, "partition-table-limit"),
        (ext4(partition(disk(17 * TIB)), is_64bit=False), 16 * TIB + GIB, "filesystem-limit"),
        (ext4(partition(disk(2 * GIB)), may_resize=False), None, "root-needed"),
        (ext4(luks(disk(2 * GIB + 512), GIB)), None, "layer-unsupported"),
        (ext4(UNKNOWN), 2 * GIB, "layer-unsupported"),
        (ext4(replace(UNKNOWN, below=(disk(2 * GIB),))), None, "layer-unsupported"),
        (ext4(lv(pv(partition(disk(2 * GIB))), unplanned="a snapshot")), None, "layer-unsupported"),
        (ext4(lv(pv(disk(GIB)), unplanned="a snapshot", snapshot_free_bytes=MIB), GIB // 2), None, "layer-unsupported"),
        (ext4(thin(size_bytes=2 * GIB, data_percent=98)), 4 * GIB, "thin-pool-full"),
        (ext4(thin(size_bytes=2 * GIB, metadata_percent=98)), 4 * GIB, "thin-pool-full"),
        (ext4(thin(size_bytes=TIB), GIB), None, "thin-pool-full"),
        (ext4(lv(pv(disk(2 * GIB)), pv(disk(GIB, "/dev/vdb")), stripes=2)), None, "disk-too-small"),
        (btrfs("raid1", disk(2 * GIB), disk(GIB, "/dev/vdb")), None, "disk-too-small"),
        (btrfs("raid1", disk(2 * GIB), disk(GIB, "/dev/vdb")), GIB + 512 * MIB, "disk-too-small"),
        (ext4(mirror(disk(2 * GIB), disk(GIB, "/dev/vdb"))), None, "disk-too-small"),
        (ext4(mirror(disk(2 * GIB), disk(2 * GIB, "/dev/vdb"), busy="degraded")), None, "raid-not-ready"),
        (ext4(mirror(*[partition(disk(2 * GIB))] * 2, has_metadata_at_end=True)), None, "layer-unsupported"),
    ],
)
def test_a_refusal_has_its_cause(stack, size_bytes, cause):
    with pytest.raises(Refused) as refusal:
        plan_growth(stack, size_bytes)
    assert refusal.value.cause == cause


@pytest.mark.parametrize(
    ("stack", "size_bytes"),
    [
        (ext4(partition(disk(GIB + 2 * MIB))), None),
        (ext4(partition(disk(2 * GIB + 3 * MIB), *SWAP_BEHIND)), None),
        (ext4(disk(GIB + MIB), GIB), None),
        (ext4(lv(pv(partition(disk(GIB + 2 * MIB))))), None),
        (ext4(lv(pv(disk(GIB)), unplanned="a snapshot")), None),
        (ext4(thin()), None),
        (ext4(disk(2 * GIB), GIB), GIB - 100),
    ],
)
def test_slack_and_rounding_leave_nothing_to_do(stack, size_bytes):
    assert tools(stack, size_bytes) == []


def test_a_gap_is_used_but_not_where_a_logical_partitions_own_table_may_lie():
    assert table_sizes(ext4(partition(disk(9 * GIB), (1, MIB, GIB), (2, 2 * GIB + MIB, GIB)))) == {1: 2 * GIB // 512}
    entries = ((1, MIB, 8 * GIB, "5"), (5, 2 * MIB, GIB), (6, 4 * GIB, GIB))
    with pytest.raises(Refused, match="partition 6 lies between"):
        plan_growth(ext4(partition(disk(9 * GIB), *entries, number=5, label="dos")), None)


def test_a_neighbour_that_only_the_kernel_still_has_is_respected():
    with pytest.raises(Refused, match=r"partition 2 \(gone from the table"):
        plan_growth(ext4(partition(disk(4 * GIB), kernel_entries=(TableEntry(*SWAP_BEHIND[1]),))), None)


def test_the_extended_partition_grows_first_and_only_if_it_must():
    stack = ext4(partition(disk(4 * GIB), (1, MIB, 2 * GIB, "f"), (5, 2 * MIB, GIB), number=5, label="dos"))
    assert list(table_sizes(stack).items()) == [(1, (4 * GIB - MIB) // 512), (5, (4 * GIB - 2 * MIB) // 512)]
    assert list(table_sizes(stack, GIB + 8 * MIB)) == [5]


def test_a_table_that_is_ahead_of_the_kernel_is_not_cut_back_to_a_smaller_request():
    stack = ext4(partition(disk(4 * GIB), (1, MIB, 3 * GIB), size_bytes=GIB))
    assert tools(stack, 2 * GIB) == ["partx", "resize2fs"]


def test_a_torn_gpt_is_written_again_at_its_own_size():
    assert table_sizes(ext4(lv(pv(partition(disk(GIB + 2 * MIB), is_primary_corrupt=True))))) == {1: GIB // 512}


def test_a_write_is_not_made_to_a_table_that_has_changed_since_the_plan():
    table = partition(disk(9 * GIB)).table
    [entry] = table.entries
    wanted = replace(entry, size_bytes=2 * GIB)
    assert not table.is_written(table, wanted) and table.is_written(replace(table, entries=(wanted,)), wanted)
    for entries in (
        (entry, TableEntry(2, 2 * GIB, GIB)),
        (replace(entry, size_bytes=3 * GIB),),
        (replace(wanted, start_bytes=2 * MIB),),
        (),
    ):
        with pytest.raises(Refused, match="no longer the one"):
            table.is_written(replace(table, entries=entries), wanted)


def test_an_lv_stays_on_its_own_pvs_while_they_have_room():
    own = pv(partition(disk(2 * GIB)), free_bytes=100 * MIB)
    stack = ext4(lv(own, pv(disk(GIB, "/dev/vdb"), free_bytes=GIB - 4 * MIB, is_used=False)))

    def pvs_named(added_bytes):
        return plan_growth(stack, stack.size_bytes + added_bytes).steps[-2].command[4:]

    assert tools(stack, stack.size_bytes + 100 * MIB) == ["lvextend", "resize2fs"]
    assert (pvs_named(GIB), pvs_named(2 * GIB)) == (("/dev/vda1",), ("/dev/vda1", "/dev/vdb"))


def test_a_layer_that_need_not_change_blocks_nothing():
    busy = mirror(disk(2 * GIB), disk(2 * GIB, "/dev/vdb"), busy="degraded")
    for lower in (UNKNOWN, busy):
        stack = ext4(lv(pv(lower, free_bytes=8 * MIB)))
        assert tools(stack) == tools(stack, stack.size_bytes + 8 * MIB) == ["lvextend", "resize2fs"]
        assert tools(ext4(lower, GIB // 2)) == ["resize2fs"]


def test_within_the_group_no_layer_under_a_pv_and_no_other_disk_is_planned_with():
    other = pv(disk(GIB, "/dev/vdb"), free_bytes=GIB - 4 * MIB, is_used=False)
    stack = within_group(ext4(luks(lv(pv(partition(disk(9 * GIB)), free_bytes=8 * MIB), other))))
    assert tools(stack) == ["lvextend", "cryptsetup", "resize2fs"]
    assert plan_growth(stack, None).size_bytes == stack.size_bytes + 8 * MIB


def test_only_a_pv_on_another_disk_is_asked_about():
    def questions(other):
        stack = ext4(
            lv(pv(partition(disk(2 * GIB + 2 * MIB), *SWAP_BEHIND)), pv(other, free_bytes=MIB * 8, is_used=False))
        )
        return [step.question for step in plan_growth(stack, None).steps if step.question]

    assert questions(partition(disk(2 * GIB + 2 * MIB), *SWAP_BEHIND, number=2)) == []
    assert questions(disk(GIB, "/dev/vdb")) == ["This spreads vg/data onto /dev/vdb."]


@pytest.mark.parametrize(
    ("profile", "gib", "added_gib", "shares_gib"),
    [
        ("raid1", (3, 3), 1, {1: 2, 2: 2}),
        ("raid1", (9, 1, 1), 0.5, {1: 2}),
        ("raid1c3", (3, 3, 3), 1, {1: 2, 2: 2, 3: 2}),
        ("raid5", (3, 3, 3), 2, {1: 2, 2: 2, 3: 2}),
        ("dup", (3,), 0.5, {1: 2}),
        ("single", (3, 3), 1, {1: 2}),
    ],
)
def test_btrfs_is_planned_by_its_profile(profile, gib, added_gib, shares_gib):
    stack = btrfs(profile, *(disk(size * GIB, f"/dev/vd{index}") for index, size in enumerate(gib)))
    plan = plan_growth(stack, stack.size_bytes + int(added_gib * GIB))
    assert [step.command[3] for step in plan.steps] == [f"{devid}:{size * GIB}" for devid, size in shares_gib.items()]


def test_a_thin_pool_gains_what_its_lv_does_but_no_more_than_it_has_promised():
    def grown(wanted, **facts):
        steps = plan_growth(ext4(thin(pv(disk(9 * GIB), GIB + 8 * MIB), **facts)), wanted).steps
        return {step.command[3]: int(step.command[2]) * 4 for step in steps if step.command[0] == "lvextend"}

    assert grown(2 * GIB) == {"vg/pool": 2048, "vg/data": 2048}
    assert grown(GIB, size_bytes=GIB // 2) == {"vg/data": 1024}
    assert grown(21 * GIB, size_bytes=20 * GIB) == {"vg/pool": 2048, "vg/data": 21 * 1024}
    assert list(grown(None, size_bytes=20 * GIB)) == ["vg/pool"]
    shared = grown(None, others_bytes=GIB)
    assert shared["vg/pool"] - shared["vg/data"] == 1024


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(
    st.sampled_from(["gpt", "dos", "logical"]), st.integers(1, 2**22), st.integers(0, 2**33), st.sampled_from([2, 2048])
)
def test_moved_swap_keeps_its_size_and_nothing_overlaps_or_wraps(kind, swap_sectors, added_sectors, ebr_sectors):
    swap, start = swap_sectors * 512, GIB + 2 * MIB
    extended = (2, start - ebr_sectors * 512, swap + ebr_sectors * 512, "5")
    behind = [extended, (5, start, swap)] if kind == "logical" else [(2, start, swap)]
    whole, area = disk(start + swap + 4 * MIB + added_sectors * 512), SwapArea(number=behind[-1][0], path="/dev/swap")
    stack = ext4(partition(whole, (1, MIB, GIB), *behind, label="gpt" if kind == "gpt" else "dos", swap=area))
    steps = [step for step in plan_growth(moving_swap(stack), None).steps if step.table_of]

    *outer, (new_start, new_size) = [map(int, row) for row in re.findall(r"start=(\d+), size=(\d+)", steps[0].stdin)]
    first = next(outer[-1]) if outer else new_start
    limit = whole.size_bytes // 512 - 33 if kind == "gpt" else min(whole.size_bytes // 512, 2**32)
    assert new_size == swap_sectors and 0 <= limit - new_start - new_size < 2048
    assert 0 <= first - 2048 - int(steps[1].stdin.removeprefix(", ")) < 2048 and (first < new_start) == bool(outer)
