"""The commands, and the one place where an error becomes a message and an exit status."""

from typing import Annotated

import typer

from volgrow.cli.abort import abort
from volgrow.cli.autoscale import autoscale
from volgrow.cli.check_driver import check_driver
from volgrow.cli.drift import drift
from volgrow.cli.driver import driver
from volgrow.cli.explain import explain
from volgrow.cli.host_volumes import delete, mount, unmount
from volgrow.cli.monitor import monitor
from volgrow.cli.moves import migrate, rebind
from volgrow.cli.output import note, say
from volgrow.cli.plugin import plugin
from volgrow.cli.resize import resize
from volgrow.cli.status import status
from volgrow.cli.volume_files import apply, validate
from volgrow.cli.waste import waste
from volgrow.core.errors import BadInput, ExitCode, VolgrowError
from volgrow.core.version import __version__

# Plain help loads no Rich, and a plain traceback shows no local variable, which could be a secret.
app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"volgrow {__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Grow CSI volumes safely on Kubernetes, Nomad and one Linux host.

    Exit status: 0 done or healthy, 1 failed or refused, 2 bad usage or a bad file, 3 accepted but not finished,
    4 could not look.

    Example: volgrow resize pvc/data 20Gi
    """


def resizer() -> None:
    """Run the Kubernetes sidecar, with external-resizer's flags."""
    # Listed for the help text. The entry point runs the sidecar before this module is loaded.
    raise BadInput("resizer must be the first argument")


for command in (
    status,
    resize,
    explain,
    waste,
    drift,
    rebind,
    migrate,
    abort,
    apply,
    validate,
    mount,
    unmount,
    delete,
    autoscale,
    monitor,
    resizer,
    driver,
    check_driver,
):
    app.command()(command)
app.add_typer(plugin, name="plugin")


def run() -> int:
    try:
        app()
    except VolgrowError as error:
        note(f"error: {error}")
        return error.exit_code
    return ExitCode.DONE
