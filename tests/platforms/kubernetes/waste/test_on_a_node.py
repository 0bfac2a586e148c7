"""Getting the space back on the real cluster, with a Prometheus that scrapes its kubelet."""

import contextlib
import json
import shlex
from urllib.parse import urlsplit

import pytest

from tests.platforms.kubernetes.procedures.moving import Database
from tests.support import manifests
from tests.support.programs import Program, free_port, require_tool, run_volgrow
from tests.support.waiting import wait_for
from volgrow.core.sizes import GIB

pytestmark = [pytest.mark.root, pytest.mark.timeout(900)]


@contextlib.contextmanager
def scraping_prometheus(server, folder):
    job = {
        "job_name": "kubelet",
        "scheme": "https",
        "metrics_path": f"/api/v1/nodes/{manifests.NODE_NAME}/proxy/metrics",
        "authorization": {"credentials": server.token},
        "tls_config": {"ca_file": str(server.ca_file)},
        "static_configs": [{"targets": [urlsplit(server.url).netloc]}],
    }
    (folder / "config").write_text(json.dumps({"global": {"scrape_interval": "2s"}, "scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--web.listen-address={address}", f"--config.file={folder}/config", f"--storage.tsdb.path={folder}/data"]
    with Program([require_tool("prometheus"), *flags], folder / "prometheus.log"):
        yield f"http://{address}"


def test_pasting_what_it_prints_leaves_only_the_unused_claim(workload, tmp_path):
    csi = workload.start_driver()
    db = Database(workload, "2Gi", replicas=2)
    idle = workload.claim("idle")
    contents = [db.contents(0), db.contents(1)]
    cache = workload.claim("cache")
    workload.running_deployment("web", cache)

    def in_web(script):
        (pod,) = (each for each in workload.list("Pod") if each["metadata"]["name"].startswith("web"))
        return workload.exec(pod, "sh", "-ec", script)

    in_web("echo kept > /cache/file")
    env = {"KUBECONFIG": workload.kubeconfig, "VOLGROW_IMAGE": manifests.RSYNC_IMAGE}
    run_volgrow(
        "migrate", "deploy/web", "--size=400Mi", "--image", manifests.RSYNC_IMAGE, "--yes", env=env, timeout=300
    )

    with scraping_prometheus(workload.server, tmp_path) as url:

        def waste(*flags):
            return run_volgrow("waste", "--prometheus-url", url, *flags, env=env).stdout

        def kinds():
            return [row["kind"] for row in json.loads(waste("-o", "json"))]

        def paste():
            for line in waste().splitlines():
                if line.lstrip().startswith("volgrow "):
                    run_volgrow(*shlex.split(line)[1:], "--yes", env=env, timeout=600)

        wait_for(lambda: sorted(kinds()) == ["left-over", "oversized", "unused"], "one of each kind", timeout=90)
        assert "history" in json.loads(waste("sts/db", "-o", "json"))[0]["basis"]
        paste()
        wait_for(lambda: kinds() == ["left-over", "left-over", "unused"], "the set's old PVs")
        paste()
        assert [row["target"] for row in json.loads(waste("-o", "json"))] == ["pvc/idle"]

    assert [db.contents(0), db.contents(1)] == contents and in_web("cat /cache/file") == "kept\n"
    assert all(0.9 * GIB < workload.filesystem_bytes(f"db-{n}", "/data") < GIB for n in (0, 1))
    assert len(csi.volumes()) == 4 and workload.admin.get(idle)["status"]["phase"] == "Bound"
