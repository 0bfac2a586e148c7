"""What every test gets: isolation from the machine, and the shared fixtures."""

import contextlib
import itertools
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.isolation import is_isolated, isolate
from tests.support.programs import Program, run_volgrow, unavailable

LOG_LINES_SHOWN = 15


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    # Capturing has replaced the standard streams, and the isolated run must inherit the real ones.
    capture = config.pluginmanager.getplugin("capturemanager")
    capture.stop_global_capturing()
    scratch = isolate()
    capture.start_global_capturing()
    capture.suspend_global_capture()
    config.option.basetemp = config.option.basetemp or tempfile.mkdtemp(prefix="t", dir=scratch)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    Program.recent[:] = [program for program in Program.recent if program.running]
    if item.get_closest_marker("root") and not is_isolated():
        unavailable("needs root, with the right to make namespaces")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for program in Program.recent:
            with contextlib.suppress(FileNotFoundError):
                ending = program.log().splitlines()[-LOG_LINES_SHOWN:]
                report.sections.append((f"End of {program.log_path}", "\n".join(line[:400] for line in ending)))
    return report


@pytest.fixture
def short_tmp():
    """A folder whose path is short enough for sockets, and which any user may enter."""
    folder = Path(tempfile.mkdtemp(prefix=""))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def state_dir(short_tmp, monkeypatch):
    """This test's VOLGROW_STATE_DIR. It does not exist yet."""
    folder = short_tmp / "state"
    monkeypatch.setenv("VOLGROW_STATE_DIR", str(folder))
    return folder


@pytest.fixture
def volgrow(state_dir):
    """Runs the command on this test's state: `volgrow("resize", "data", "2GiB", expect=1).stderr`."""
    return run_volgrow


@pytest.fixture
def start(tmp_path):
    """Starts a Program that ends with the test: `start(VOLGROW, "resizer", "-v=4", env={...})`."""
    numbers = itertools.count(1)
    with contextlib.ExitStack() as programs:

        def start_program(*command, **options):
            log_path = tmp_path / f"{Path(command[0]).name}-{next(numbers)}.log"
            return programs.enter_context(Program(command, log_path, **options))

        yield start_program


@pytest.fixture(scope="session")
def api_server(tmp_path_factory):
    """A real etcd and kube-apiserver. No controller runs, so objects stay exactly as a test writes them."""
    from tests.support.api_server import ApiServer

    with ApiServer(tmp_path_factory.mktemp("api")) as server:
        yield server


@pytest.fixture
def namespace(api_server):
    """A fresh Namespace on `api_server`. What the test makes in and through it is deleted afterwards."""
    from tests.support.namespace import Namespace

    with Namespace(api_server) as fresh:
        yield fresh


@pytest.fixture(scope="session")
def cluster():
    """A real Kubernetes, with an API server of its own. Its second node joins when a test first wants it."""
    from tests.support.cluster import Cluster

    with Cluster(tempfile.mkdtemp(prefix="k")) as running:
        yield running


@pytest.fixture
def workload(cluster):
    """A fresh Workload on `cluster`, whose kubelets look at each pod every two seconds."""
    from tests.support.node import QUICK_SYNC
    from tests.support.workload import Workload

    cluster.set_sync_frequency(QUICK_SYNC)
    with Workload(cluster) as fresh:
        yield fresh


@pytest.fixture
def slow_workload(cluster):
    """The same with the kubelet's default period of a minute, for tests of waking it."""
    from tests.support.node import DEFAULT_SYNC
    from tests.support.workload import Workload

    cluster.set_sync_frequency(DEFAULT_SYNC)
    with Workload(cluster) as fresh:
        yield fresh
