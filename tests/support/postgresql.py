"""A real PostgreSQL in a pod, with its data on the volume `data`.

pod = workload.running_pod("db", claim, spec=postgresql.pod_spec(workload))
postgresql.wait_until_up(workload, pod)
assert postgresql.sql(workload, pod, "select 1") == "1"
"""

import functools
import io
import tarfile
from pathlib import Path

from tests.support import images, manifests
from tests.support.programs import require_tool
from tests.support.waiting import wait_for

IMAGE = "localhost/postgresql:1"
_USER = 999
_START = """
test -f $PGDATA/PG_VERSION || initdb --no-sync --no-locale --auth=trust || exit
exec postgres -c listen_addresses= -c shared_buffers=16MB -c dynamic_shared_memory_type=mmap "$@"
"""


def pod_spec(workload, *settings, nodes=1):
    """For a pod or a pod template. Each setting is NAME=VALUE. The first `nodes` nodes get the image."""
    for node in workload.cluster.nodes(nodes):
        _import_image(node)
    spec = manifests.pod_spec(["data"])
    flags = [word for setting in settings for word in ("-c", setting)]
    # An fsGroup would not do: it needs a PV with an fsType, and leaves modes that PostgreSQL refuses.
    chown = {"name": "chown", "command": ["chown", str(_USER), "/data"], "securityContext": {"runAsUser": 0}}
    spec["initContainers"] = [spec["containers"][0] | chown]
    spec["containers"][0] |= {"image": IMAGE, "command": ["sh", "-c", _START, "postgres", *flags]}
    return spec | {"securityContext": {"runAsUser": _USER, "runAsGroup": _USER}}


def sql(workload, pod, statement, **options):
    return workload.exec(pod, "psql", "--no-align", "--tuples-only", "--command", statement, **options).strip()


def wait_until_up(workload, pod):
    def answers():
        name = pod if isinstance(pod, str) else pod["metadata"]["name"]
        logs = functools.partial(workload.server.kubectl, "-n", workload.name, "logs", name, expect=None)
        assert sql(workload, pod, "select 1", expect=None) == "1", logs().stdout
        return True

    wait_for(answers, "PostgreSQL to answer", timeout=90)


@functools.cache
def _import_image(node):
    environment = [f"PATH=/bin:{_prefix()}/bin", "PGDATA=/data/pg", "PGHOST=/tmp", "TZ=UTC0"]
    fillers = [images.add_busybox, _add_postgresql]
    archive = images.write_image(node.folder / "postgresql.tar", IMAGE, fillers, Env=environment, StopSignal="SIGINT")
    node.import_image(archive)
    archive.unlink()


def _prefix():
    return Path(require_tool("initdb")).resolve().parent.parent


def _add_postgresql(layer):
    prefix = _prefix()
    programs = [prefix / "bin" / name for name in ("initdb", "postgres", "psql", "pgbench", "pg_amcheck")]
    shared = [path for path in (prefix / "share").iterdir() if path.is_file()]
    shared += [prefix / "share" / name for name in ("extension", "timezonesets", "tsearch_data")]
    for path in (*programs, *shared, *(prefix / f"lib/{name}.so" for name in ("plpgsql", "dict_snowball", "amcheck"))):
        layer.add(path)  # at the same path, which conda has written into the programs
    images.add_libraries(layer, programs)
    users = f"postgres:x:{_USER}:{_USER}::/tmp:/bin/sh\n".encode()
    member = tarfile.TarInfo("etc/passwd")
    member.size = len(users)
    layer.addfile(member, io.BytesIO(users))
