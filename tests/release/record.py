"""Records a release's interface and stored formats, which the tests here hold later code to.

sudo .venv/bin/python -m tests.release.record COMMIT
"""

import argparse
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from tests.release import interface
from tests.release.build import HERE, Recording, build_of
from tests.release.cluster_state import record_growth, record_set
from tests.release.host_state import record_host
from tests.release.signals import signals
from tests.support.api_server import ApiServer
from tests.support.cluster import Cluster
from tests.support.isolation import isolate
from tests.support.namespace import Namespace
from tests.support.workload import Workload


def new_folder():
    return Path(tempfile.mkdtemp(prefix=""))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="the release's commit, which also names its folder")
    commit = parser.parse_args().commit
    isolate()
    build = build_of(commit, new_folder())
    recording = Recording(HERE / commit)
    recording.folder.mkdir(exist_ok=True)
    recording.write("names", {part.__name__: part(build) for part in interface.NAMES})
    recording.write("answers", interface.answers(build, new_folder()))
    with ApiServer(new_folder()) as server:
        with Namespace(server) as namespace:
            recording.write("signals", signals(build, namespace, new_folder()))
        with Namespace(server) as namespace:
            record_growth(build, recording, namespace)
    with Cluster(new_folder()) as cluster, Workload(cluster) as workload:
        record_set(build, recording, workload)
    record_host(build, recording)
    recording.write("recording", {"finished_at": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"})
    print(f"Recorded {recording.folder}")


if __name__ == "__main__":
    main()
