"""What a look at many volumes costs, and what one bad volume or a wrong clock does to it."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.scripted_driver import EXPAND, answering
from volgrow.core.growth.policy import PolicySettings
from volgrow.core.sizes import GIB, SizeRequest
from volgrow.core.targets import Scope, Target
from volgrow.operations.resize import resize
from volgrow.platforms.nomad.fleet import open_fleet
from volgrow.platforms.nomad.platform import open_platform
from volgrow.platforms.nomad.transport import NomadTransport
from volgrow.service import clock
from volgrow.workflow.fleet import AutoscaleOptions
from volgrow.workflow.growing import ResizeOptions
from volgrow.workflow.platform import Dialogue, PlatformOptions

pytestmark = pytest.mark.root

QUIET = Dialogue(lambda *_: None, lambda _: None)
NO_SECRETS = PlatformOptions(no_secrets=True)


@pytest.fixture
def requests(monkeypatch):
    counts, exchange = Counter(), NomadTransport._exchange

    async def counted(self, request):
        counts[
            request.path if request.path in ("client/stats", "volumes/external") else request.path.split("/")[0]
        ] += 1
        return await exchange(self, request)

    monkeypatch.setattr(NomadTransport, "_exchange", counted)
    return counts


def register(agent, driver, namespace, ids):
    agent.api(f"namespace/{namespace}", {"Name": namespace})
    capability = {"AccessMode": "single-node-writer", "AttachmentMode": "file-system"}
    common = {"Namespace": namespace, "PluginID": "scripted", "RequestedCapabilities": [capability], "Capacity": GIB}
    driver.sizes |= {f"{namespace}-{name}": GIB for name in ids}
    agent.api(
        "volume/csi/all", {"Volumes": [{"ID": name, "ExternalID": f"{namespace}-{name}", **common} for name in ids]}
    )


async def test_a_node_and_a_driver_are_each_asked_once_for_all_their_volumes(agent, driver, requests):
    register(agent, driver, "default", [f"trio[{index}]" for index in range(3)])
    agent.start_user("trio", count=3)
    async with open_platform(Scope(), NO_SECRETS) as platform:
        assert [len(view.users) for view in await platform.views("trio")] == [1, 1, 1]
    assert (requests["client/stats"], requests["volumes/external"], requests["var"]) == (1, 1, 0)


async def test_a_pass_of_the_autoscaler_reads_only_what_has_changed(agent, driver, requests):
    register(agent, driver, "passes", [f"disk-{number}" for number in range(30)])
    options = AutoscaleOptions(interval=timedelta(seconds=1), platform=NO_SECRETS, settings=PolicySettings())
    async with open_fleet(None, Scope(namespace="passes"), options, QUIET) as fleet:
        await fleet.survey()
        await resize(
            Target("nomad", "disk-7"),
            SizeRequest(2 * GIB),
            Scope(namespace="passes"),
            ResizeOptions(platform=NO_SECRETS),
            QUIET,
        )
        requests.clear()
        survey = await fleet.survey()
    assert Counter(subject.view.capacity_bytes for subject in survey.subjects) == {GIB: 29, 2 * GIB: 1}
    assert requests == {"volumes": 1, "vars": 1, "volume": 1, "var": 1}


async def test_after_growing_many_the_driver_is_asked_once_and_still_not_taken_at_its_word(agent, driver, requests):
    register(agent, driver, "many-members", [f"db[{index}]" for index in range(20)])
    lie = answering(2 * GIB)
    driver.scripts[EXPAND] = lambda request: lie(request) if request.volume_id.endswith("[7]") else None
    options = ResizeOptions(platform=PlatformOptions(no_secrets=True, per_alloc=True))
    changes = await resize(Target("nomad", "db"), SizeRequest(2 * GIB), Scope(namespace="many-members"), options, QUIET)
    outcomes = [(change.action, change.report.cause, change.report.view.volume_bytes) for change in changes]
    assert outcomes.pop(7) == ("failed", "record-ahead", GIB) and outcomes == [("grown", None, 2 * GIB)] * 19
    assert requests["volumes/external"] == 3  # before, after the first, and after the rest


async def test_long_lists_are_whole_though_nomad_misorders_its_pages_and_the_driver_has_none(agent, driver):
    register(agent, driver, "team", ["data"])
    register(agent, driver, "team-a", [f"disk-{number}" for number in range(101)])
    async with open_platform(Scope(), NO_SECRETS) as platform:
        stubs, disks = await platform.client.volume_stubs("*"), await platform.client.disks("team", "scripted")
    assert len([stub for stub in stubs if stub.namespace in ("team", "team-a")]) == len(disks) == 102


def test_a_volume_that_cannot_be_read_is_reported_and_hides_no_other(agent, driver, volgrow):
    register(agent, driver, "odd", ["a/b", "sound"])
    reports = json.loads(volgrow("status", "nomad", "-n", "odd", "-o", "json", expect=1).stdout)
    assert [(one["state"], one["cause"]) for one in reports] == [("failed", "record-unreadable"), ("ready", None)]


async def test_the_time_is_nomads_when_our_clock_is_wrong(agent, existing, monkeypatch):
    class Slow(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) - timedelta(hours=7)

    volume = existing()
    monkeypatch.setattr(clock, "datetime", Slow)
    async with open_platform(Scope(), NO_SECRETS) as platform:
        [view] = await platform.views(volume.id)
    assert abs(view.now - datetime.now(UTC)) < timedelta(minutes=5)
