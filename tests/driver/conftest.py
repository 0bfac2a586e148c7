import itertools
from contextlib import ExitStack

import pytest

from tests.driver.harness import Driver, mounts_under
from tests.support.loop_devices import detach_loop_devices
from tests.support.programs import run


@pytest.fixture
def start_driver(short_tmp):
    """Starts drivers that share one state folder."""
    numbers = itertools.count()
    with ExitStack() as drivers:

        def start(*flags, state=short_tmp / "state", **options):
            driver = Driver(short_tmp / f"{next(numbers)}.sock", state, *flags, **options)
            drivers.callback(driver.stop)
            return driver

        yield start
    for point in reversed(mounts_under(short_tmp)):
        run("umount", "--lazy", point)
    detach_loop_devices(short_tmp)


@pytest.fixture
def driver(start_driver):
    return start_driver()


@pytest.fixture
def small_disk(short_tmp, start_driver):
    """A 256MiB filesystem to stand for the host's disk."""
    disk, image = short_tmp / "disk", short_tmp / "disk.img"
    disk.mkdir()
    run("mkfs.ext4", "-q", "-b", "4096", "-m", "0", image, "256M")
    run("mount", "-o", "loop", image, disk)
    return disk
