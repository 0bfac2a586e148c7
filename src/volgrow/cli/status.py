"""`volgrow status`."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from volgrow.cli import options
from volgrow.cli.options import Format
from volgrow.cli.output import exit_code, note, print_json, print_table, size_text
from volgrow.cli.terminal import Terminal
from volgrow.core.errors import ExitCode, VolgrowError
from volgrow.core.targets import Scope, Target
from volgrow.diagnosis.report import Report
from volgrow.operations.targets import parse_target
from volgrow.workflow.fields import report_fields

_HEADER = ("TARGET", "REQUESTED", "DISK", "CAPACITY", "FILESYSTEM", "USED", "STATE", "CAUSE")
_WATCH_SECONDS = 1
_WATCH_REST_FACTOR = 4  # a slow look, at a large cluster, is repeated less often
_RowKey = tuple[str, int]


def _row(report: Report) -> list[str]:
    view, usage = report.view, report.view.usage
    used = "-"
    if usage:  # as df counts it, leaving out what only root may use
        used = (
            f"{size_text(usage.used_bytes)} ({usage.used_bytes / max(usage.used_bytes + usage.available_bytes, 1):.0%})"
        )
    sizes = (view.requested_bytes, view.volume_bytes, view.capacity_bytes, usage.filesystem_bytes if usage else None)
    return [view.target, *map(size_text, sizes), used, report.state, report.cause or "-"]


def _print(reports: Sequence[Report], scope: Scope) -> None:
    if scope.all_namespaces:
        print_table(("NAMESPACE", *_HEADER), ([report.view.namespace or "-", *_row(report)] for report in reports))
    else:
        print_table(_HEADER, map(_row, reports))


def _by_row(reports: Sequence[Report]) -> dict[_RowKey, Report]:
    """A target may have several rows, as a StatefulSet has one for each template."""
    rows, seen = {}, Counter[str]()
    for report in reports:
        seen[name := report.view.full_name] += 1
        rows[name, seen[name]] = report
    return rows


async def _watch(target: Target, scope: Scope, output: Format) -> None:
    import asyncio

    from volgrow.operations.status import status as look

    shown: dict[_RowKey, dict[str, Any]] | None = None
    loop, trouble = asyncio.get_running_loop(), ""
    while True:
        started = loop.time()
        try:
            reports = _by_row(await look(target, scope))
        except VolgrowError as error:
            if shown is None or error.exit_code is not ExitCode.CANNOT_LOOK:
                raise
            if str(error) != trouble:
                note(f"warning: {(trouble := str(error))}")
        else:
            changed = [report for key, report in reports.items() if report_fields(report) != (shown or {}).get(key)]
            shown, trouble = {key: report_fields(report) for key, report in reports.items()}, ""
            for report in changed if output is Format.JSON else ():
                print_json(report_fields(report), indent=None)
            if changed and output is Format.TABLE:
                _print(changed, scope)
        await asyncio.sleep(max(_WATCH_SECONDS, (loop.time() - started) * _WATCH_REST_FACTOR))


def status(
    target: Annotated[str, typer.Argument(metavar="[TARGET]", help=options.TARGET_HELP, show_default=False)] = "host",
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep looking, and print each change.")] = False,
    output: options.Output = Format.TABLE,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    selector: options.Selector = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    state_dir: options.StateDir = None,
) -> None:
    """Show each layer's size, use, state and cause.

    With no target, this host's volumes. Exits 1 if any has failed, else 3 if any is unfinished.

    Example: volgrow status pvc -n shop
    """
    from volgrow.operations.status import status as look

    scope = Scope(
        namespace=namespace,
        all_namespaces=all_namespaces,
        selector=selector,
        kubeconfig=kubeconfig,
        context=context,
        state_dir=state_dir,
    )
    if watch:
        try:
            Terminal().run(_watch(parse_target(target), scope, output))
        except KeyboardInterrupt:
            return  # the usual way to stop watching
    reports = Terminal().run(look(parse_target(target), scope))
    if output is Format.JSON:
        print_json([report_fields(report) for report in reports])
    elif reports:
        _print(reports, scope)
    else:
        note("No volumes.")
    raise typer.Exit(exit_code(reports))
