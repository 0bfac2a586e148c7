"""The variable that remembers a volume's last request is untrusted input."""

import json
import re
from datetime import UTC, datetime

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from volgrow.core.sizes import GIB
from volgrow.diagnosis.diagnose import diagnose
from volgrow.platforms.nomad.history import parse_history, variable_path
from volgrow.platforms.nomad.reading import Reading, view_of
from volgrow.platforms.nomad.records import NomadVolume, Variable

NOW = datetime(2026, 3, 1, tzinfo=UTC)
VOLUME = NomadVolume(id="data", namespace="default", plugin_id="p", create_index=7, capacity_bytes=GIB, min_bytes=GIB)
REQUEST = {
    "create_index": 7,
    "at": "2026-02-28T23:59:30Z",
    "outcome": "node-failed",
    "requested_bytes": 2 * GIB,
    "capacity_bytes": GIB,
    "volume_bytes": GIB,
    "filesystem_bytes": GIB // 2,
    "error": "no xfs_growfs",
}
GROWTH = {"changes": ["2026-02-28T00:00:00Z"], "filesystem_bytes": GIB // 2, "used_bytes": 5, "capacity_bytes": GIB}
ODD = [None, True, -1, 0, 10**400, 2**63, 1.5, "", "\n  rm -r /", [], {}, "0001-01-01T00:00:00+23:00", "unanswered"]
ODD += ["9999-12-31T23:59:59-23:00", "2026-02-28T00:00:00", ["9999-12-31T23:59:59Z"]]


def history_of(request=REQUEST, growth=GROWTH):
    items = {"last_request": json.dumps(request), "growth_record": json.dumps(growth)}
    return parse_history(Variable(namespace="default", path="p", modify_index=3, items=items), VOLUME, NOW)


def report_of(history):
    return diagnose(view_of(Reading(VOLUME, history=history, now=NOW)))


def test_a_sound_one_is_read_unless_it_was_left_by_an_earlier_volume():
    assert report_of(history_of()).cause == "record-behind"
    earlier = history_of(REQUEST | {"create_index": 6})
    assert (earlier.request, earlier.growth.changes, earlier.damage, earlier.index) == (None, (), None, 3)


@pytest.mark.parametrize("key", [*REQUEST, *(f"growth {key}" for key in GROWTH)])
def test_any_value_in_any_field_is_read_or_reported_and_changes_no_size_of_the_view(key):
    for value in ODD:
        name = key.removeprefix("growth ")
        history = history_of(REQUEST | {key: value}) if key == name else history_of(growth=GROWTH | {name: value})
        report = report_of(history)
        assert (report.view.requested_bytes, report.view.capacity_bytes) == (GIB, GIB)
        assert bool(history.damage) == any("not a record that volgrow wrote" in line for line in report.view.unseen)
        assert not any("\n" in line for finding in report.findings for line in finding.evidence)


@pytest.mark.parametrize("text", ["", "null", "[" * 100_000, json.dumps(REQUEST)[:-9]], ids=len)
def test_text_that_is_no_record_is_damage(text):
    variable = Variable(namespace="default", path="p", items={"last_request": text, "growth_record": "{}"})
    assert "not a record" in parse_history(variable, VOLUME, NOW).damage


@seed(20)
@given(st.lists(st.text(min_size=1, max_size=80), min_size=2, max_size=2, unique=True))
def test_every_id_has_a_legal_path_of_its_own(ids):
    paths = {variable_path(volume_id) for volume_id in ids}
    assert len(paths) == 2 and all(re.fullmatch(r"volgrow/volumes/[A-Za-z0-9_~-]{1,112}", path) for path in paths)
