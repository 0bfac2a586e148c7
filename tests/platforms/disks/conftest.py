import pytest

from tests.platforms.disks.bench import Bench
from tests.support.guest import Guest

_PRELOAD = ("cli.app", "cli.findings", "operations.resize", "operations.explain", "platforms.disks.entry")
_PRELOAD += ("platforms.disks.fleet", "autoscale.running")


@pytest.fixture(scope="session")
def disks_guest(tmp_path_factory):
    with Guest(tmp_path_factory.mktemp("guest"), [f"volgrow.{module}" for module in _PRELOAD]) as guest:
        yield guest


@pytest.fixture
def bench(disks_guest):
    """The one guest, with no disks. Only there may a test look at a mount: here it would read the machine's disks."""
    fresh = Bench(disks_guest)
    yield fresh
    fresh.clear()
