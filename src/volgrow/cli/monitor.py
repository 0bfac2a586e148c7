"""`volgrow monitor`."""

from contextlib import suppress
from typing import Annotated

import typer

from volgrow.cli import options, prometheus
from volgrow.cli.autoscale import Interval, parse_interval
from volgrow.cli.options import Format
from volgrow.cli.terminal import Terminal
from volgrow.operations.flags import check_usage
from volgrow.operations.targets import entry_for
from volgrow.workflow.platform import PlatformOptions


def monitor(
    http_endpoint: Annotated[str, typer.Option(metavar="[HOST]:PORT", help="Serve /metrics and /healthz here.")],
    target: Annotated[str | None, typer.Argument(metavar="[TARGET]", help=options.TARGET_HELP)] = None,
    interval: Interval = None,
    output: Annotated[Format, typer.Option("--output", "-o", help="json makes the log JSON.")] = Format.TABLE,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    selector: options.Selector = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    as_user: options.As = None,
    prometheus_url: prometheus.Url = None,
    prometheus_token_file: prometheus.TokenFile = None,
    prometheus_ca_file: prometheus.CaFile = None,
    prometheus_header: prometheus.Headers = None,
    prometheus_label: prometheus.Labels = None,
    state_dir: options.StateDir = None,
) -> None:
    """Export each volume's state, cause, age and forecast as Prometheus metrics.

    It changes nothing, and carries on without what it may not read. With no target, this host's volumes.

    Example: volgrow monitor pvc -A --http-endpoint :8080
    """
    import asyncio

    from volgrow.autoscale.monitor import monitor as export
    from volgrow.service.logs import LogFormat, start_logging

    scope = options.scope(
        namespace, kubeconfig, context, selector, as_user=as_user, everywhere=all_namespaces, state_dir=state_dir
    )
    chosen = options.target_or_default(target, scope)
    entry = entry_for(chosen)
    source = prometheus.source(
        prometheus_url, prometheus_token_file, prometheus_ca_file, prometheus_header, prometheus_label
    )
    how = PlatformOptions(prometheus=source)
    check_usage("monitor", chosen, scope, how)
    pace = parse_interval(interval) or entry.pace.interval
    start_logging(LogFormat.JSON if output is Format.JSON else LogFormat.TEXT)
    with suppress(asyncio.CancelledError):  # a second signal
        Terminal().run(export(entry, chosen, scope, how, pace, http_endpoint))
