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
