import logging

import pytest

from tests.resizer.bed import Bed
from tests.support.api_proxy import ApiProxy
from tests.support.scripted_driver import ScriptedDriver


@pytest.fixture
def bed(namespace, start):
    with ScriptedDriver(namespace.driver) as driver:
        yield Bed(namespace, driver, start)


@pytest.fixture
def proxy(api_server):
    with ApiProxy(api_server) as faulty:
        yield faulty


@pytest.fixture
def restored_logging():
    """`start_logging` changes the whole process, so this puts it back."""
    ours = logging.getLogger("volgrow")
    handlers, level = logging.root.handlers[:], ours.level
    yield
    logging.root.handlers[:] = handlers
    ours.setLevel(level)
