"""The metrics and events of the services, and the JSON of claims, seen on a real API server."""

import contextlib
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.autoscale.scripted_kubelet import ScriptedKubelet
from tests.support.programs import free_ports
from tests.support.scripted_driver import EXPAND, GIB, Abort, Code, ScriptedDriver

RECORD = "volgrow.io/growth-record"
BUDGETED = {"volgrow.io/limit": "100Gi", "volgrow.io/budget": "1/6h"}
_AWAITED_EVENTS = {
    "grows": "VolumeResizeSuccessful",
    "owes": "FileSystemResizeRequired",
    "fails": "VolumeResizeFailed",
    "full": "AutoscaleGrowing",
    "capped": "AutoscaleLimitReached",
    "garbled": "AutoscaleInvalidAnnotation",
}


def _metrics(port):
    found = {}
    with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=30) as reply:
        for family in text_string_to_metric_families(reply.read().decode()):
            for sample in family.samples:
                found.setdefault(sample.name, {"type": family.type, "labels": {}})["labels"] |= dict.fromkeys(
                    sample.labels
                )
    return found


def _misbehave(driver):
    def script(request):
        if request.volume_id.endswith("fails"):
            raise Abort(Code.INTERNAL)
        reply = driver.handle(request)
        reply.node_expansion_required = request.volume_id.endswith("owes")
        return reply

    driver.scripts[EXPAND] = script


def signals(build, namespace, folder):
    limits = {"full": "100Gi", "capped": "10Gi", "garbled": "lots"}
    claims = {name: namespace.request_size(namespace.bound_claim(name), "2Gi") for name in ("grows", "owes", "fails")}
    for name, limit in limits.items():
        claims[name] = namespace.bound_claim(name, "10Gi", metadata={"annotations": {"volgrow.io/limit": limit}})
    namespace.pod("user", claims["capped"], node=f"{namespace.name}-node")
    ports = dict(zip(("resizer", "autoscale", "monitor"), free_ports(3), strict=True))

    def start(command, *arguments):
        election = ("--leader-election", f"--leader-election-namespace={namespace.name}")
        common = (f"--kubeconfig={namespace.kubeconfig}", f"--http-endpoint=127.0.0.1:{ports[command]}")
        return build.start(folder / f"{command}.log", command, *arguments, *common, *election * (command != "monitor"))

    def fields(*arguments):
        reports = build.reports(*arguments, "--kubeconfig", namespace.kubeconfig, expect=None)
        return {target: dict.fromkeys(report) for target, report in reports.items()}

    def reasons(claim=None):
        return {event["reason"]: event["type"] for event in namespace.events(claim)}

    with ScriptedDriver(namespace.driver) as driver, ScriptedKubelet(namespace, f"{namespace.name}-node") as kubelet:
        _misbehave(driver)
        for name in limits:
            kubelet.report(name, 10 * GIB, 95)
        with (
            start("resizer", f"--csi-address={driver.endpoint}") as resizer,
            start("autoscale", "pvc", "--interval=200ms") as autoscaler,
            start("monitor", "pvc", "--interval=200ms") as monitor,
        ):
            for name, reason in _AWAITED_EVENTS.items():
                resizer.wait_for(lambda name=name, reason=reason: reason in reasons(claims[name]), reason)
            for name in ("growths_total", "blocked", "volumes"):
                autoscaler.wait_for(lambda name=name: f"volgrow_autoscale_{name}" in _metrics(ports["autoscale"]), name)
            for name in ("unfinished_seconds", "used_ratio"):
                monitor.wait_for(lambda name=name: f"volgrow_volume_{name}" in _metrics(ports["monitor"]), name)
            metrics = {command: _metrics(port) for command, port in ports.items()}
    events = {
        reason: kind for reason, kind in sorted(reasons().items()) if reason in {"Resizing", *_AWAITED_EVENTS.values()}
    }
    printed = {command: fields(command, "pvc") for command in ("status", "explain")}
    printed["resize"] = fields("resize", "pvc/garbled", "11Gi", "--dry-run")
    return {"metrics": metrics, "events": events, "json": printed}
