"""Options that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer

from volgrow.core.durations import parse_duration
from volgrow.core.errors import BadInput


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


TARGET_HELP = (
    "pvc/NAME, sts/NAME, pod/NAME, deploy/NAME, pv/NAME, nomad/ID, /PATH, or a host volume's ID. "
    "A bare pvc, nomad or host means all of them."
)

Output = Annotated[Format, typer.Option("--output", "-o", help="A table for people, or JSON for programs.")]
StateDir = Annotated[
    str | None,
    typer.Option(
        "--state-dir",
        metavar="DIR",
        help="Host state and images. Default: VOLGROW_STATE_DIR, else /var/lib/volgrow or ~/.local/state/volgrow.",
    ),
]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Kubernetes or Nomad namespace.")
]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]
Selector = Annotated[str | None, typer.Option("--selector", "-l", metavar="LABELS", help="Kubernetes label selector.")]
Kubeconfig = Annotated[str | None, typer.Option("--kubeconfig", metavar="FILE", help="As for kubectl.")]
Context = Annotated[str | None, typer.Option("--context", metavar="NAME", help="As for kubectl.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
AllowLarge = Annotated[bool, typer.Option("--allow-large", help="Allow growth beyond ten times the present size.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check, print the plan, and change nothing.")]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Make the request without following it.")]
Timeout = Annotated[str, typer.Option("--timeout", metavar="DURATION", help="Stop waiting after 90s or 5m; 0 never.")]
KeyFile = Annotated[
    str | None, typer.Option("--key-file", metavar="FILE", help="/PATH: the key of its LUKS devices; - is stdin.")
]
Spec = Annotated[
    list[str] | None,
    typer.Option(
        "--spec",
        metavar="PATH",
        envvar="VOLGROW_NOMAD_SPEC",
        help="Nomad: a volume file, or a folder of them, for secrets and mount flags. May be repeated.",
    ),
]
LiteralSecrets = Annotated[
    bool, typer.Option("--literal-secrets", help="Nomad: a secret that looks like ${VAR} is meant as it stands.")
]
NoSecrets = Annotated[
    bool, typer.Option("--no-secrets", help="Nomad: the volume has no secrets, so a write can erase none.")
]


def seconds(timeout: str) -> float | None:
    """As for kubectl, 0 means no limit."""
    value = parse_duration(timeout)
    if value < 0:
        raise BadInput(f"--timeout is {timeout}, but cannot be negative")
    return value or None
