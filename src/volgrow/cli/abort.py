"""`volgrow abort`."""

from typing import Annotated

import typer

from volgrow.cli import options
from volgrow.cli.options import Format
from volgrow.cli.output import print_json, say
from volgrow.cli.terminal import Terminal
from volgrow.core.targets import Scope
from volgrow.operations.targets import parse_target


def abort(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="pvc/NAME or sts/NAME.")],
    dry_run: options.DryRun = False,
    timeout: options.Timeout = "5m",
    yes: options.Yes = False,
    output: options.Output = Format.TABLE,
    namespace: options.Namespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Undo what can be undone of an interrupted procedure, and release the workload.

    Example: volgrow abort pvc/data -n shop
    """
    from volgrow.operations import abort as operation
    from volgrow.workflow.following import ChangeOptions

    scope = Scope(namespace=namespace, kubeconfig=kubeconfig, context=context)
    how = ChangeOptions(dry_run=dry_run, timeout_seconds=options.seconds(timeout))
    terminal, parsed = Terminal(yes=yes, runs_procedures=True), parse_target(target)
    aborted = terminal.run(operation.abort(parsed, scope, how, terminal.dialogue))
    if output is Format.JSON:
        print_json([each.fields for each in aborted])
    else:
        for line in [each.summary for each in aborted] or [f"{parsed}: nothing was interrupted"]:
            say(line)
