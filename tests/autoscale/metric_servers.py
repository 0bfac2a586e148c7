"""A real Prometheus or VictoriaMetrics that already holds an hour of kubelets' statistics."""

import time
import urllib.request
from contextlib import contextmanager, suppress

from tests.support.programs import Program, free_port, require_tool, run

SERVERS = ("prometheus", "victoria-metrics")


def history(
    namespace, name, size_bytes, used_bytes, per_minute=0, /, *, minutes=range(60, -1, -1), labels="", **figures
):
    """A sample for each of those minutes ago, ending with that much used. A figure given as None is left out."""
    now, series = int(time.time()), f'{{namespace="{namespace}",persistentvolumeclaim="{name}"{labels}}}'
    for ago in minutes:
        used = used_bytes - ago * per_minute
        sample = {"capacity_bytes": size_bytes, "used_bytes": used, "available_bytes": size_bytes - used}
        for figure, value in (sample | {"inodes": 1000, "inodes_free": 900, "inodes_used": 100} | figures).items():
            if value is not None:
                yield f"kubelet_volume_stats_{figure}{series}", value, now - ago * 60


def _ask(url, body=None):
    with suppress(OSError), urllib.request.urlopen(url, body, timeout=30) as reply:
        return reply.read().decode()
    return ""


@contextmanager
def metric_server(name, folder, samples):
    """Yields its URL."""
    address, samples = f"127.0.0.1:{free_port()}", sorted(samples, key=lambda sample: (sample[0], sample[2]))
    url, data = f"http://{address}", folder / "data"
    if name == "prometheus":
        (folder / "samples").write_text(
            "".join(f"{series} {value} {at}\n" for series, value, at in samples) + "# EOF\n"
        )
        (folder / "config").write_text("{}")
        run(require_tool("promtool"), "tsdb", "create-blocks-from", "openmetrics", folder / "samples", data)
        flags = [f"--web.listen-address={address}", f"--config.file={folder}/config", f"--storage.tsdb.path={data}"]
    else:
        flags = [f"-httpListenAddr={address}", f"-storageDataPath={data}", "-memory.allowedBytes=64MB"]
    with Program([require_tool(name), *flags], folder / f"{name}.log") as server:
        server.wait_for(lambda: "success" in _ask(f"{url}/api/v1/query?query=1"))
        if name != "prometheus":
            lines = "".join(f"{series} {value} {at * 1000}\n" for series, value, at in samples)
            _ask(f"{url}/api/v1/import/prometheus", lines.encode())

        def holds_them():
            _ask(f"{url}/internal/force_flush")
            return "persistentvolumeclaim" in _ask(f"{url}/api/v1/query?query=kubelet_volume_stats_used_bytes")

        server.wait_for(holds_them)
        yield url
