"""The table of procedures. Their records, `abort` and the handling of signals take their facts from here."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class ProcedureKind:
    name: str  # as its record stores it
    title: str
    command: str
    switch: str | None = None  # the option that chooses it, where the command can also do without
    target_kind: str | None = None  # the kind of target that chooses it
    # What its record may hold of a command. That is printed for pasting, so none waives a question or names a cluster.
    flags: tuple[str, ...] = ()
    # Relative to `kubernetes.procedures`, with `procedure_to_abort`. None for one that has no record on a PVC.
    module: str | None = None


_OF_A_SET = ("--template", "--claims-only")

OFFLINE = ProcedureKind(
    name="offline",
    title="offline resize",
    command="resize",
    switch="offline",
    flags=("--offline", "--hold", *_OF_A_SET),
    module="offline",
)
FINISH = ProcedureKind(
    name="finish", title="finishing", command="resize", switch="finish", flags=("--finish", "--image"), module="finish"
)
REBIND = ProcedureKind(name="rebind", title="rebind", command="rebind", flags=("--volume", "--class"), module="rebind")
MIGRATE = ProcedureKind(
    name="migrate",
    title="migration",
    command="migrate",
    flags=("--size", "--class", "--image", *_OF_A_SET),
    module="migrate",
)
OWNER = ProcedureKind(
    name="owner",
    title="resize through the operator",
    command="resize",
    switch="owner",
    flags=("--owner",),
    module=".operated.steps",
)
RECREATE = ProcedureKind(name="recreate", title="recreation", command="resize", target_kind="sts")

PROCEDURES = {kind.name: kind for kind in (OFFLINE, FINISH, REBIND, MIGRATE, OWNER, RECREATE)}


def may_run_procedure(command: str, target_kind: str, options: object) -> bool:
    """Such a command must undo its work before it ends, also when a job is cancelled or a terminal closes."""
    return command == "abort" or any(
        kind.command == command
        and kind.target_kind in (None, target_kind)
        and (kind.switch is None or getattr(options, kind.switch))
        for kind in PROCEDURES.values()
    )
