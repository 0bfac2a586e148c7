"""The growth record is untrusted: whatever one field holds, it is either refused or harmless to decide from."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.autoscale.test_policy import NOW, SIX_HOURLY, volume
from volgrow.autoscale.decision import Grow, decide
from volgrow.autoscale.samples import SampleHistory, observe
from volgrow.core.errors import BadInput
from volgrow.core.growth.budget import GrowthRecord, Ledger
from volgrow.core.growth.stored import encode_record, parse_record
from volgrow.core.sizes import GIB
from volgrow.core.view import Fault, Layer

SOUND = GrowthRecord((NOW - timedelta(hours=7),), 49 * GIB, 48 * GIB, 1000, 50 * GIB, 100 * GIB, unmeasured=True)
FIELDS = json.loads(encode_record(SOUND))
POLICY = replace(SIX_HOURLY, limit_bytes=300 * GIB)
VIEWS = (volume(), volume(free=90 * GIB, inodes=(5000, 0, 5000)), volume(usage=None))

numbers = st.integers() | st.floats() | st.sampled_from([-1, 0, 1, 2**63 - 1, 2**63, 2**64, 10**400])
times = st.builds(lambda moment, zone: moment.isoformat() + zone, st.datetimes(), st.sampled_from(["", "Z", "-23:59"]))
scalars = st.none() | st.booleans() | numbers | times | st.text(max_size=9)
values = numbers | st.lists(times, max_size=4) | st.recursive(scalars, lambda inner: st.lists(inner, max_size=3))
seeded = settings(deadline=None, derandomize=True, max_examples=50)


def refused_or_harmless(text):
    try:
        record = parse_record(text, NOW)
    except BadInput:
        return
    assert parse_record(encode_record(record), NOW) == record
    assert all(change <= NOW for change in Ledger().after(record, GIB, NOW).changes)
    for view in VIEWS:
        history = observe(SampleHistory(), view, record)
        found = decide(POLICY, view, history, record, timedelta(minutes=1), Fault(Layer.NODE, "full", NOW))
        assert not isinstance(found, Grow) or view.capacity_bytes < found.size_bytes <= POLICY.limit_bytes


def test_a_record_is_read_back_whole():
    assert parse_record(encode_record(SOUND), NOW) == SOUND


@pytest.mark.parametrize("field", FIELDS)
@seeded
@given(value=values)
def test_any_value_in_one_field(field, value):
    refused_or_harmless(json.dumps(FIELDS | {field: value}))


@seeded
@given(st.dictionaries(st.sampled_from(sorted(FIELDS.keys() - {"changes", "unmeasured"})), numbers))
@example({"filesystem_bytes": 1, "inodes": 10**400})
@example({"filesystem_bytes": 1, "inodes": 2**64, "capacity_bytes": 0})
def test_any_numbers_in_several_fields(changes):
    refused_or_harmless(json.dumps(FIELDS | changes))


@pytest.mark.parametrize("field", FIELDS)
def test_any_field_may_be_absent(field):
    refused_or_harmless(json.dumps({name: value for name, value in FIELDS.items() if name != field}))


def test_a_record_that_was_cut_short_is_refused():
    text = encode_record(SOUND)
    for length in range(len(text)):
        with pytest.raises(BadInput):
            parse_record(text[:length], NOW)


def test_a_time_far_ahead_is_damage_and_not_a_spent_budget():
    ahead = [encode_record(GrowthRecord((NOW + timedelta(hours=hours),))) for hours in (9, 900)]
    assert parse_record(ahead[0], NOW).changes
    with pytest.raises(BadInput, match="a time is out of range"):
        parse_record(ahead[1], NOW)
