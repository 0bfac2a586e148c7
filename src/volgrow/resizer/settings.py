"""The sidecar's flags, which are external-resizer's, and what they add up to."""

import os
from dataclasses import dataclass
from typing import Any

from volgrow.core.durations import parse_duration
from volgrow.core.errors import BadInput
from volgrow.core.retry import Backoff
from volgrow.csi.terms import socket_path
from volgrow.resizer.feature_gates import FeatureGates, parse_gate_list, resolve_gates
from volgrow.resizer.go_flags import Flag, parse_bool, parse_float, parse_int
from volgrow.service.logs import LogFormat

_SHORTEST_INTERVAL_SECONDS = 0.01
_QPS_FOR_ZERO = 5  # as client-go reads it


def _parse_verbosity(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise BadInput("write a whole number from 0 up")
    return int(text)


def _parse_module_levels(text: str) -> list[tuple[str, int]]:
    entries = [entry.partition("=") for entry in text.split(",") if entry]
    if not all(pattern and equals for pattern, equals, _ in entries):
        raise BadInput("write pattern=N, separated by commas")
    return [(pattern, _parse_verbosity(level)) for pattern, _, level in entries]


def _parse_labels(text: str) -> dict[str, str]:
    entries = [entry.split(":") for entry in text.split(",") if entry]
    if any(len(entry) != 2 for entry in entries):
        raise BadInput("write key:value, separated by commas")
    return {key.strip(): value.strip() for key, value in entries}


_IGNORED_BOOLEANS = """automaxprocs log-text-split-stream log-json-split-stream
    logtostderr alsologtostderr add_dir_header skip_headers skip_log_headers one_output"""
_IGNORED_VALUES = """log-text-info-buffer-size log-json-info-buffer-size
    stderrthreshold log_dir log_file log_file_max_size log_backtrace_at"""

FLAGS = (
    Flag("csi-address", str, "The driver's socket: an absolute path, or unix:// and one.", "/run/csi/socket"),
    Flag("timeout", parse_duration, "The deadline of each call to the driver.", "10s"),
    Flag("workers", parse_int, "The most claims to expand at once, and the most to modify at once.", "100"),
    Flag("resync-period", parse_duration, "How often to look over every cached claim; 0 for never.", "10m"),
    Flag("retry-interval-start", parse_duration, "The wait after a first failure. It doubles with each.", "1s"),
    Flag("retry-interval-max", parse_duration, "The longest wait, and the wait after an infeasible request.", "5m"),
    Flag(
        "handle-volume-inuse-error",
        parse_bool,
        "When the driver refuses a volume that is in use, wait for its pods to end before asking again.",
        "true",
    ),
    Flag(
        "wake-kubelet",
        parse_bool,
        "Annotate the pods that mount a claim, so that the kubelet grows its filesystem at once. Needs patch on pods.",
        "false",
    ),
    Flag(
        "node-deployment",
        parse_bool,
        "Run one resizer on each node, for the volumes whose node affinity selects the node in NODE_NAME.",
        "false",
    ),
    Flag("extra-modify-metadata", parse_bool, "Add the claim's and volume's names to modify parameters.", "false"),
    Flag(
        "feature-gates",
        parse_gate_list,
        "Name=true or Name=false, separated by commas. All are on by default: AnnotateFsResize, "
        "RecoverVolumeExpansionFailure, ReleaseLeaderElectionOnExit, VolumeAttributesClass.",
        accumulates=True,
    ),
    Flag("kubeconfig", str, "A kubeconfig file, for running outside the cluster."),
    Flag("master", str, "The API server's address, in place of the kubeconfig's."),
    Flag("kube-api-qps", parse_float, "The most API requests in a second. Negative means no limit.", "-1"),
    Flag("kube-api-burst", parse_int, "How many requests may go at once under --kube-api-qps.", "10"),
    Flag("leader-election", parse_bool, "Work only while holding the Lease.", "false"),
    Flag("leader-election-namespace", str, "The Lease's namespace, if not the pod's own."),
    Flag("leader-election-lease-duration", parse_duration, "How long a standby waits on an unchanged Lease.", "15s"),
    Flag("leader-election-renew-deadline", parse_duration, "How long the leader may go without renewing.", "10s"),
    Flag("leader-election-retry-period", parse_duration, "The interval between attempts on the Lease.", "5s"),
    Flag("leader-election-labels", _parse_labels, "Labels for the Lease: key:value,key:value.", accumulates=True),
    Flag("http-endpoint", str, "Where to serve metrics and health checks: host:port or :port."),
    Flag("metrics-address", str, "As --http-endpoint, but for metrics alone."),
    Flag("metrics-path", str, "The path of the metrics.", "/metrics"),
    Flag("v", _parse_verbosity, "Verbosity: 4 logs each decision, and 5 each call to the driver.", "0"),
    Flag("vmodule", _parse_module_levels, "Verbosity for the source files that match: pattern=N,pattern=N."),
    Flag("logging-format", str, "text or json.", "text"),
    Flag("version", parse_bool, "Print the version and exit.", "false"),
    Flag("csiTimeout", parse_duration, default="0"),  # the first name of --timeout
    Flag("log-flush-frequency", parse_duration, default="0"),
    *(Flag(name, parse_bool, default="false") for name in _IGNORED_BOOLEANS.split()),
    *(Flag(name, str) for name in _IGNORED_VALUES.split()),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class ElectionSettings:
    namespace: str  # empty for the pod's own
    duration_seconds: float
    renew_deadline_seconds: float
    retry_period_seconds: float
    labels: dict[str, str]


@dataclass(frozen=True, slots=True, kw_only=True)
class ResizerSettings:
    csi_address: str
    timeout_seconds: float
    workers: int
    resync_seconds: float
    backoff: Backoff
    waits_for_pods: bool
    wakes_kubelet: bool
    node_name: str | None  # with --node-deployment
    extra_modify_metadata: bool
    gates: FeatureGates
    kubeconfig: str
    master: str
    qps: float | None
    burst: int
    election: ElectionSettings | None
    http_address: str
    serves_health: bool
    metrics_path: str


def log_format(values: dict[str, Any]) -> LogFormat:
    try:
        return LogFormat(values["logging-format"])
    except ValueError:
        raise BadInput("--logging-format must be text or json") from None


def settings_from(values: dict[str, Any]) -> ResizerSettings:
    """Raises `BadInput` for flags that parse, but that nothing could run with."""
    values = values | {"timeout": values["csiTimeout"] or values["timeout"]}
    for name in ("timeout", "workers"):
        if values[name] <= 0:
            raise BadInput(f"--{name} must be above zero")
    if values["http-endpoint"] and values["metrics-address"]:
        raise BadInput("give only one of --http-endpoint and --metrics-address")
    if values["kube-api-burst"] < 0 <= values["kube-api-qps"]:
        raise BadInput("--kube-api-burst must not be negative")
    if (values["http-endpoint"] or values["metrics-address"]) and not values["metrics-path"].startswith("/"):
        raise BadInput("--metrics-path must start with a slash")
    socket_path(values["csi-address"])
    qps = values["kube-api-qps"] or _QPS_FOR_ZERO
    intervals = (max(values[f"retry-interval-{end}"], _SHORTEST_INTERVAL_SECONDS) for end in ("start", "max"))
    return ResizerSettings(
        csi_address=values["csi-address"],
        timeout_seconds=values["timeout"],
        workers=values["workers"],
        resync_seconds=values["resync-period"],
        backoff=Backoff(*intervals),
        waits_for_pods=values["handle-volume-inuse-error"],
        wakes_kubelet=values["wake-kubelet"],
        node_name=_node_name(values) if values["node-deployment"] else None,
        extra_modify_metadata=values["extra-modify-metadata"],
        gates=resolve_gates(values["feature-gates"]),
        kubeconfig=values["kubeconfig"],
        master=values["master"],
        qps=qps if 0 < qps < float("inf") else None,
        burst=values["kube-api-burst"] or 10,
        election=_election(values) if values["leader-election"] else None,
        http_address=values["http-endpoint"] or values["metrics-address"],
        serves_health=bool(values["http-endpoint"]),
        metrics_path=values["metrics-path"],
    )


def _node_name(values: dict[str, Any]) -> str:
    if values["leader-election"]:
        raise BadInput("--node-deployment cannot go with --leader-election, which would idle every node but one")
    if not (name := os.environ.get("NODE_NAME", "").strip()):
        raise BadInput("--node-deployment needs the variable NODE_NAME; set it from the pod's spec.nodeName")
    return name


def _election(values: dict[str, Any]) -> ElectionSettings:
    return ElectionSettings(
        namespace=values["leader-election-namespace"],
        duration_seconds=values["leader-election-lease-duration"],
        renew_deadline_seconds=values["leader-election-renew-deadline"],
        retry_period_seconds=values["leader-election-retry-period"],
        labels=values["leader-election-labels"],
    )
