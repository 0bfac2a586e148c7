"""Draws the README's picture from a real run on the test cluster. As root: python -m tests.docs.picture"""

import html
import re
import shlex

from tests.support import manifests
from tests.support.cluster import Cluster
from tests.support.isolation import CHECKOUT, isolate
from tests.support.programs import run_volgrow
from tests.support.waiting import wait_for
from tests.support.workload import Workload

COLUMNS, CELL_WIDTH, LINE_HEIGHT, MARGIN = 100, 8.45, 19, 18
LOAD = "dd if=/dev/zero of=/data/table bs=1M count=300 conv=notrunc && exec sleep 9999"
COLOURS = {r"\$ ": "#7ee787", r".*filesystem-full": "#ff7b72", r" +volgrow |.*: grown": "#79c0ff"}


def night(workload):
    """Each command, followed by what it printed."""
    workload.start_driver()
    workload.start_resizer()
    container = manifests.pod_spec(["data"])["containers"][0] | {"name": "db", "command": ["sh", "-c", LOAD]}
    workload.create(manifests.pod("db-0", workload.name, [workload.claim("data")], spec={"containers": [container]}))

    def typed(command):
        done = run_volgrow(
            *shlex.split(command)[1:], env={"KUBECONFIG": workload.kubeconfig, "COLUMNS": COLUMNS}, expect=None
        )
        return f"$ {command}\n{done.stdout}"

    def once(command, shows):
        return wait_for(lambda: shows in (text := typed(command)) and text, timeout=300)

    explained = once("volgrow explain pod/db-0", "filesystem-full")
    grown = typed(re.findall(r"^ +(volgrow resize .*)", explained, re.M)[0])
    wait_for(lambda: workload.exec("db-0", "stat", "-c", "%s", "/data/table") == f"{300 * 2**20}\n", timeout=300)
    return "\n".join([explained, grown, once("volgrow status pod/db-0", "%")]).splitlines()


def drawn(lines):
    width, height = max(map(len, lines)) * CELL_WIDTH + 2 * MARGIN, len(lines) * LINE_HEIGHT + 2 * MARGIN
    rows = []
    for number, line in enumerate(lines, 1):
        colour = next((colour for start, colour in COLOURS.items() if re.match(start, line)), "#e6edf3")
        place = f'x="{MARGIN}" y="{MARGIN + number * LINE_HEIGHT - 5}"'
        rows.append(f'<text {place} fill="{colour}" xml:space="preserve">{html.escape(line)}</text>')
    font = 'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="14"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" {font}>'
    return "\n".join([opening, '<rect width="100%" height="100%" rx="8" fill="#0d1117"/>', *rows, "</svg>\n"])


if __name__ == "__main__":
    with Cluster(isolate() / "cluster") as cluster, Workload(cluster) as workload:
        (CHECKOUT / "docs/full-disk.svg").write_text(drawn(night(workload)))
