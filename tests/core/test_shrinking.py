from datetime import UTC, datetime

import pytest

from volgrow.core.shrinking import why_too_small
from volgrow.core.sizes import GIB, MIB
from volgrow.core.view import Usage


def usage(filesystem_bytes, used_bytes):
    return Usage(filesystem_bytes, used_bytes, filesystem_bytes - used_bytes, datetime.now(UTC))


@pytest.mark.parametrize(
    ("measured", "volume_bytes", "size_bytes", "min_size_bytes", "reason"),
    [
        (usage(960 * MIB, 270 * MIB), GIB, 320 * MIB, 0, "must leave 10% free"),  # the log takes 64 of the 320
        (usage(960 * MIB, 200 * MIB), GIB, 320 * MIB, 0, None),
        (usage(1024 * GIB, 20 * GIB), 1024 * GIB, 10 * GIB, 0, None),  # an empty XFS
        (usage(1007 * GIB, 20 * GIB), 1024 * GIB, 10 * GIB, 0, "must leave 10% free"),  # ext4, with that much data
        (usage(98 * GIB, 47 * GIB), 100 * GIB, 50 * GIB, 0, "must leave 10% free"),
        (usage(98 * GIB, 98 * GIB), 100 * GIB, 100 * GIB, 0, None),  # no shrink
        (usage(900 * GIB, 800 * GIB), 100 * GIB, 50 * GIB, 0, None),  # a shared filesystem
        (None, 100 * GIB, 50 * GIB, 60 * GIB, "its min-size is 60"),
        (None, 100 * GIB, 50 * GIB, 50 * GIB, None),
    ],
)
def test_a_shrink_leaves_room_and_respects_a_floor(measured, volume_bytes, size_bytes, min_size_bytes, reason):
    found = why_too_small(measured, volume_bytes, size_bytes, min_size_bytes)
    assert reason in found if reason else found is None
