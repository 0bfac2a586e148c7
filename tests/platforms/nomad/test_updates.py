"""The decisions about a write, for plugins and records that the test cluster does not have."""

import msgspec
import pytest

from volgrow.core.errors import Refused
from volgrow.core.sizes import GIB
from volgrow.platforms.nomad.client import Route
from volgrow.platforms.nomad.reading import Reading
from volgrow.platforms.nomad.records import NomadPlugin, NomadVolume
from volgrow.platforms.nomad.updates import resize_update


def update(size_bytes, *, healthy=1, expands=True, creates=True, **changes):
    record = {"ID": "data", "Namespace": "default", "PluginID": "p", "ExternalID": "disk", "Capacity": GIB}
    controller = {"ControllerInfo": {"SupportsExpand": expands, "SupportsCreateDelete": creates}}
    plugin = {"ID": "p", "ControllerRequired": True, "ControllersHealthy": healthy, "Controllers": {"n": controller}}
    return resize_update(
        Reading(msgspec.convert(record | changes, NomadVolume)), msgspec.convert(plugin, NomadPlugin), None, size_bytes
    )


@pytest.mark.parametrize(
    ("facts", "words"),
    [({"healthy": 0}, "resizer-down"), ({"expands": False}, "no-resizer"), ({"ExternalID": ""}, "without external_id")],
)
def test_growth_that_cannot_work_is_refused_before_it_is_sent(facts, words):
    with pytest.raises(Refused, match=words):
        update(2 * GIB, **facts)


def test_a_plugin_that_cannot_create_is_reached_by_registering():
    assert (update(2 * GIB).route, update(2 * GIB, creates=False).route) == (Route.CREATE, Route.REGISTER)


def test_getting_past_a_stored_range_keeps_the_minimum_and_restores_the_limit():
    ranges = update(2 * GIB, RequestedCapacityMin=2 * GIB, RequestedCapacityMax=2 * GIB).size_ranges()
    assert ranges == [(2 * GIB, 2 * GIB + 1), (2 * GIB, 2 * GIB)]


def test_withdrawing_a_request_needs_no_driver_that_can_expand():
    assert update(GIB, expands=False, RequestedCapacityMin=2 * GIB).size_ranges() == [(GIB, 0)]


def test_the_context_is_sent_back_since_older_versions_erase_it():
    assert update(2 * GIB, Context={"pool": "fast"}).fields["Context"] == {"pool": "fast"}
