"""Options that several commands share."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from volgrow.cli.output import note
from volgrow.core.durations import parse_duration
from volgrow.core.errors import BadInput
from volgrow.core.targets import Scope, Target
from volgrow.core.text import quoted
from volgrow.operations.targets import parse_target


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


TARGET_HELP = (
    "pvc/NAME, sts/NAME, pod/NAME, deploy/NAME, ds/NAME, job/NAME, cronjob/NAME, pv/NAME, nomad/ID, /PATH, "
    "or a host volume's ID. "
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
# These are lists only so that `scope` can refuse two different values, of which the parser would drop one.
Namespace = Annotated[
    list[str] | None, typer.Option("--namespace", "-n", metavar="NAME", help="Kubernetes or Nomad namespace.")
]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]
Selector = Annotated[
    list[str] | None, typer.Option("--selector", "-l", metavar="LABELS", help="Kubernetes label selector.")
]
Kubeconfig = Annotated[list[str] | None, typer.Option("--kubeconfig", metavar="FILE", help="As for kubectl.")]
Context = Annotated[list[str] | None, typer.Option("--context", metavar="NAME", help="As for kubectl.")]
Exec = Annotated[bool, typer.Option("--exec", help="Kubernetes: measure with df in a pod, which the edit role allows.")]
As = Annotated[list[str] | None, typer.Option("--as", metavar="USER", help="As for kubectl.")]
OfClass = Annotated[list[str] | None, typer.Option("--class", metavar="NAME", help="Only PVCs of this StorageClass.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
AllowLarge = Annotated[bool, typer.Option("--allow-large", help="Allow growth beyond ten times the present size.")]
PodOverrides = Annotated[
    str | None,
    typer.Option(
        "--pod-overrides", metavar="FILE", help="A part of a Pod's manifest, to merge into volgrow's own pods."
    ),
]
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
        help="Nomad: a volume file, or a folder of them, for secrets and mount flags. "
        "Repeatable. Default: VOLGROW_NOMAD_SPEC.",
    ),
]
LiteralSecrets = Annotated[
    bool, typer.Option("--literal-secrets", help="Nomad: a secret that looks like ${VAR} is meant as it stands.")
]
NoSecrets = Annotated[
    bool, typer.Option("--no-secrets", help="Nomad: the volume has no secrets, so a write can erase none.")
]


def _one(flag: str, values: list[str] | None) -> str | None:
    if values and len(set(values)) > 1:
        raise BadInput(f"{flag} is given as {' and as '.join(map(quoted, dict.fromkeys(values)))}; give one")
    return values[0] if values else None


def scope(
    namespace: list[str] | None,
    kubeconfig: list[str] | None = None,
    context: list[str] | None = None,
    selector: list[str] | None = None,
    *,
    as_user: list[str] | None = None,
    of_class: list[str] | None = None,
    everywhere: bool = False,
    state_dir: str | None = None,
) -> Scope:
    return Scope(
        namespace=_one("--namespace", namespace),
        all_namespaces=everywhere,
        selector=_one("--selector", selector),
        kubeconfig=_one("--kubeconfig", kubeconfig),
        context=_one("--context", context),
        as_user=_one("--as", as_user),
        storage_class=_one("--class", of_class),
        state_dir=state_dir,
    )


def target_or_default(text: str | None, where: Scope) -> Target:
    """With no target, PVCs if anything says Kubernetes, and otherwise this host's volumes."""
    is_plugin = Path(sys.argv[0]).name.startswith("kubectl-") and where.state_dir is None
    means_cluster = is_plugin or where != Scope(state_dir=where.state_dir)
    return parse_target(text if text is not None else "pvc" if means_cluster else "host")


def note_nothing_found(text: str | None, target: Target) -> None:
    if text is not None or target.kind != "host":
        return note("No volumes.")
    has_kubeconfig = os.environ.get("KUBECONFIG") or (Path.home() / ".kube" / "config").exists()
    command, found = f"volgrow {sys.argv[1]}", {"pvc -A": has_kubeconfig, "nomad": os.environ.get("NOMAD_ADDR")}
    others = [f"{command} {words}" for words, is_there in found.items() if is_there]
    return note("\n  ".join(["volgrow manages no volumes on this host. Try:", *others, "volgrow status --mounts"]))


def spec_paths(given: list[str] | None, target: Target) -> tuple[str, ...]:
    """The variable is set once for a shell, so another platform's target does not refuse it."""
    return tuple(given or (os.environ.get("VOLGROW_NOMAD_SPEC", "").split() if target.kind == "nomad" else ()))


def seconds(timeout: str) -> float | None:
    """As for kubectl, 0 means no limit."""
    value = parse_duration(timeout)
    if value < 0:
        raise BadInput(f"--timeout is {timeout}, but cannot be negative")
    return value or None
